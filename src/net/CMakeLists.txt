tutti_layer(net contact.c dial.c filter.c auth_message.c handshake.c interface.c ip.c key.c nic.c port.c
                dial_target.c hca.c hca_filter.c secret.c service.c socket.c tls.c)
