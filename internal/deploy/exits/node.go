package exits

import (
	"errors"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/natsbus"
)

// A Listener is a node's side. Without a launcher it does nothing.
type Listener struct {
	bus     *natsbus.Bus
	subject string
	status  status
}

// Listen tells the launcher of bus, and has bus act on the launcher's word until its connection closes.
// variable is the value of [Variable].
func Listen(bus *natsbus.Bus, variable string) *Listener {
	launch, index, _ := strings.Cut(variable, ".")
	node, err := strconv.Atoi(index)
	if err != nil || len(launch) > maxLaunch {
		return &Listener{}
	}
	statuses, exits := subjects(bus.Config().Namespace, launch)
	subscribe(bus.Conn(), exits, func(e exit) {
		if e.Bus.ID != bus.Self().ID {
			(*mux.Link)(bus.Link(e.Bus)).Lose(errors.New("troupe run says that " + e.How))
		}
	})
	l := &Listener{bus, statuses, status{Node: node, Bus: bus.Self()}}
	l.tell()
	return l
}

// Sized tells the launcher the size that the nodes have settled on, which a restart must keep.
func (l *Listener) Sized(size int) {
	l.status.Size = size
	l.tell()
}

// Waiting tells the launcher that the job, which has so many nodes, has yet to start.
func (l *Listener) Waiting(nodes int) {
	if l.bus != nil {
		publish(l.bus.Conn(), l.subject, status{Node: l.status.Node, Bus: l.status.Bus, Awaits: nodes})
	}
}

// Done tells the launcher that the job has ended here, so the process may exit.
func (l *Listener) Done() {
	l.status.Done = true
	l.tell()
}

func (l *Listener) tell() {
	if l.bus != nil {
		publish(l.bus.Conn(), l.subject, l.status)
	}
}
