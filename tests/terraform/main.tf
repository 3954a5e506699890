# A user's configuration, with stand-ins for EKS. The tests copy the module in beside it.

variable "groups" {
  type = any
}

variable "drain" {
  type = any
}

module "eks" {
  source = "./eks"
  groups = var.groups
}

module "drain" {
  source   = "./drain-node-group"
  for_each = module.eks.eks_managed_node_groups

  node_group_arn    = each.value.node_group_arn
  node_group_labels = each.value.node_group_labels

  drainlock_path   = var.drain.drainlock_path
  parallel         = try(var.drain.parallel, null)
  timeout          = try(var.drain.timeout, null)
  schedule_timeout = try(var.drain.schedule_timeout, null)
  allow_empty      = try(var.drain.allow_empty, null)
  force            = try(var.drain.force, null)
  kubeconfig       = try(var.drain.kubeconfig, null)
  context          = try(var.drain.context, null)
}
