mock_provider "azurerm" {
  mock_data "azurerm_kubernetes_cluster" {
    defaults = {
      location               = "westeurope"
      oidc_issuer_url        = "https://issuer.example.com/"
      node_resource_group_id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/nodes"
    }
  }
  mock_resource "azurerm_user_assigned_identity" {
    defaults = {
      id           = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/demo/providers/Microsoft.ManagedIdentity/userAssignedIdentities/lifeboat"
      principal_id = "00000000-0000-0000-0000-000000000002"
    }
  }
}

variables {
  cluster        = "demo"
  resource_group = "demo"
}

run "the_role_covers_only_the_nodes_and_repair_is_opt_in" {
  assert {
    condition     = endswith(azurerm_role_assignment.power.scope, "/resourceGroups/nodes")
    error_message = "The role must cover only this cluster's nodes."
  }
  assert {
    condition     = alltrue([for action in azurerm_role_definition.power.permissions[0].actions : endswith(action, "/read")])
    error_message = "By default, the role only reads."
  }
}

run "a_locked_node_group_is_refused_before_anything_is_made" {
  command = plan
  variables {
    node_group_restriction = "ReadOnly"
  }
  expect_failures = [var.node_group_restriction]
}
