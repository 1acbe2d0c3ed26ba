tutti_layer(control conn.c description.c history.c message.c peer_info.c switchboard.c team.c
                    waiter.c mesh/election.c mesh/events.c mesh/mesh.c mesh/neighbours.c
                    mesh/query.c mesh/status.c)
