tutti_layer(net card.c contact.c descriptor.c dial.c filter.c frame.c handshake.c interface.c ip.c
                key.c loop.c port.c route.c secret.c service.c stream.c tls.c)
