tutti_layer(tagged faults.c link.c match.c progress.c protocol.c request.c table.c wait.c)
