# Nested as in terraform-aws-modules/eks, since the ordering has to survive module boundaries.

variable "groups" {
  type = any
}

module "node_group" {
  source   = "../node-group"
  for_each = var.groups

  name   = each.value.name
  labels = try(each.value.labels, { "drainlock/pool" = each.key })
  size   = try(each.value.size, 1)
  broken = try(each.value.broken, false)
}

output "eks_managed_node_groups" {
  value = module.node_group
}
