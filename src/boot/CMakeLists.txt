tutti_layer(boot control.c description.c history.c import.c meeting.c member.c message.c objection.c region.c
                 roster.c secrets.c segment.c snapshot.c socket.c span.c ticket.c venue.c waiter.c
                 desk/beacon.c desk/checkin.c desk/desk.c desk/register.c
                 overlay/election.c overlay/neighbours.c overlay/news.c overlay/overlay.c
                 overlay/query.c overlay/survey.c
                 wire/note.c wire/switchboard.c wire/wire.c)
