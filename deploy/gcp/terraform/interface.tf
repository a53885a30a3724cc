variable "project" {
  description = "The id of the project that holds the cluster and its nodes."
  type        = string
}

variable "name" {
  description = "Names the sink, topic, subscription and service account. Each cluster needs its own."
  type        = string
  default     = "lifeboat"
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
  description = "Lets Lifeboat stop the project's instances."
  type        = bool
  default     = false
}

output "subscription" {
  description = "The chart's gcp.subscription."
  value       = google_pubsub_subscription.this.id
}

output "service_account" {
  description = "The chart's gcp.serviceAccount."
  value       = google_service_account.this.email
}

output "topic" {
  description = "For lifeboat doctor --drill."
  value       = google_pubsub_topic.this.id
}
