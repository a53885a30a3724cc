terraform {
  required_providers {
    azurerm = {
      source  = "hashicorp/azurerm"
      version = "~> 4.74"
    }
  }
}

provider "azurerm" {
  features {}
}

data "azurerm_kubernetes_cluster" "this" {
  name                = var.cluster
  resource_group_name = var.resource_group
}

locals {
  kinds = ["Microsoft.Compute/virtualMachines", "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"]
  verbs = concat(["read", "instanceView/read"], var.allow_repair ? ["powerOff/action", "start/action"] : [])
  nodes = data.azurerm_kubernetes_cluster.this.node_resource_group_id
}

resource "azurerm_user_assigned_identity" "this" {
  name                = "lifeboat-${var.cluster}"
  resource_group_name = var.resource_group
  location            = data.azurerm_kubernetes_cluster.this.location
}

resource "azurerm_federated_identity_credential" "this" {
  name                      = "lifeboat"
  user_assigned_identity_id = azurerm_user_assigned_identity.this.id
  issuer                    = data.azurerm_kubernetes_cluster.this.oidc_issuer_url
  subject                   = "system:serviceaccount:${var.namespace}:${var.service_account}"
  audience                  = ["api://AzureADTokenExchange"]
}

# A role's name must be unique in the whole tenant.
resource "azurerm_role_definition" "power" {
  name  = "Lifeboat ${var.cluster} ${substr(sha256(local.nodes), 0, 8)}"
  scope = local.nodes

  permissions {
    actions = [for pair in setproduct(local.kinds, local.verbs) : join("/", pair)]
  }
}

resource "azurerm_role_assignment" "power" {
  scope              = local.nodes
  role_definition_id = azurerm_role_definition.power.role_definition_resource_id
  principal_id       = azurerm_user_assigned_identity.this.principal_id
  principal_type     = "ServicePrincipal"
}
