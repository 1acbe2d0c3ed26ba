tutti_layer(control attributes.c codec.c conn.c description.c endpoint.c history.c mux.c peer_info.c
                    peer_memory.c resume.c team.c votes.c waiter.c mesh/events.c mesh/mesh.c
                    mesh/message.c mesh/neighbours.c mesh/query.c mesh/status.c)
