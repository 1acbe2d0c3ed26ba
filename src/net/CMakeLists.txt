tutti_layer(net contact.c dial.c filter.c frame.c handshake.c interface.c ip.c key.c nic.c port.c
                route.c secret.c service.c socket.c tls.c)
