// Package system holds the insides of an actor.System, which its sibling topology needs too.
package system

import (
	"context"

	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/natsbus"
)

// A System is one process's bus, jobs and actors.
type System struct {
	bus    *natsbus.Bus
	node   *comm.Node
	actors any
}

// New returns a System. Only package actor knows the type of actors.
func New(bus *natsbus.Bus, node *comm.Node, actors any) *System {
	return &System{bus: bus, node: node, actors: actors}
}

// Bus returns the process's attachment to NATS.
func (s *System) Bus() *natsbus.Bus { return s.bus }

// Node returns the process's jobs.
func (s *System) Node() *comm.Node { return s.node }

// Actors returns what New was given.
func (s *System) Actors() any { return s.actors }

type key struct{}

// With returns a context that belongs to s.
func With(ctx context.Context, s *System) context.Context { return context.WithValue(ctx, key{}, s) }

// From returns the system that ctx belongs to, or nil.
func From(ctx context.Context) *System {
	s, _ := ctx.Value(key{}).(*System)
	return s
}
