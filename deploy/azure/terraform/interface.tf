variable "cluster" {
  description = "The name of the AKS cluster, which must have its OIDC issuer and workload identity turned on."
  type        = string
}

variable "resource_group" {
  description = "The resource group of the cluster, in which the identity is made."
  type        = string
}

variable "namespace" {
  type    = string
  default = "lifeboat"
}

variable "service_account" {
  type    = string
  default = "lifeboat"
}

variable "allow_repair" {
  description = "Lets Lifeboat power the cluster's machines off, and start them again."
  type        = bool
  default     = false
}

variable "node_group_restriction" {
  description = "The cluster's nodeResourceGroupProfile.restrictionLevel, which is empty or Unrestricted unless the node resource group is locked."
  type        = string
  default     = ""

  validation {
    condition     = lower(var.node_group_restriction) != "readonly"
    error_message = "This cluster's node resource group is locked, as on AKS Automatic, so no role can be assigned in it. Lifeboat drains nodes without one. It frees a dead node's pods only after `lifeboat fence`, and repairs no machine."
  }
}

output "client_id" {
  description = "The chart's azure.clientId."
  value       = azurerm_user_assigned_identity.this.client_id
}
