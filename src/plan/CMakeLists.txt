tutti_layer(plan binomial.c bruck.c builder.c cost.c direct.c double_tree.c doubling_scan.c
                 exchange.c halving_doubling.c irregular.c irregular_tree.c local_sums.c
                 node_direct.c node_one_shot.c node_tree.c node_two_shot.c one_shot.c placement.c plan.c
                 planner.c profile.c ring.c shares.c tree_owner.c two_shot.c)
