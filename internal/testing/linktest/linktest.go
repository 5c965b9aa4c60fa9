// Package linktest makes the links between a test's nodes direct. Most tests send too little for that to
// happen by itself. It may import natsbus, and nothing above it.
package linktest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/natsbus"
)

const (
	mailbox  = "@linktest"
	patience = 20 * time.Second
)

// Direct turns direct links on.
func Direct(cfg *natsbus.Config) { cfg.Direct = true }

// Connect keeps the links between those nodes that have direct links on busy until they are direct.
// bus returns each of that many nodes.
func Connect(t testing.TB, nodes int, bus func(node int) *natsbus.Bus) {
	t.Helper()
	var buses []*natsbus.Bus
	for node := range nodes {
		buses = append(buses, bus(node))
	}
	buses = slices.DeleteFunc(buses, func(b *natsbus.Bus) bool { return !b.Config().Direct || b.Config().ViaNATS })
	if err := connect(buses); err != nil {
		t.Fatalf("make the links direct: %v", err)
	}
}

func connect(buses []*natsbus.Bus) error {
	for _, b := range buses {
		// The handler stays, or the messages that are still on their way would reach a job.
		if _, err := b.Listen(mailbox, Deaf{}); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Microsecond) {
		var waiting error
		for _, from := range buses {
			paths := from.Stats().Paths
			for _, to := range buses {
				peer := to.Self()
				if to == from || paths[peer].Direct {
					continue
				}
				waiting = fmt.Errorf("the link from %v to %v is on NATS: %s", from.Self(), peer, paths[peer].Reason)
				for range 8 {
					if err := from.Link(peer).Post(mailbox); err != nil {
						return err
					}
				}
			}
		}
		if waiting == nil || time.Now().After(deadline) {
			return waiting
		}
	}
}

// Deaf is a natsbus.Handler that ignores everything.
type Deaf struct{}

// Receive does nothing.
func (Deaf) Receive(natsbus.Message) {}

// Lost does nothing.
func (Deaf) Lost(*natsbus.Link, error) {}
