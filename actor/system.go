// Package actor runs plain Go values as actors.
package actor

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/comm"
	"github.com/troupe/troupe/internal/system"
	"github.com/troupe/troupe/natsbus"
)

// A System holds one process's actors.
type System system.System

// Start attaches a new System to nc.
func Start(ctx context.Context, nc *nats.Conn, cfg natsbus.Config) (*System, error) {
	bus, err := natsbus.Open(ctx, nc, cfg)
	if err != nil {
		return nil, err
	}
	host, err := comm.NewHost(bus)
	if err != nil {
		return nil, errors.Join(err, bus.Close(ctx))
	}
	return (*System)(system.New(bus, host, nil)), nil
}

// Shutdown ends the system's jobs and closes its bus.
func (s *System) Shutdown(ctx context.Context) error {
	return errors.Join((*system.System)(s).Host().Close(ctx), s.Bus().Close(ctx))
}

// Bus returns the system's attachment to NATS.
func (s *System) Bus() *natsbus.Bus { return (*system.System)(s).Bus() }

// SystemOf returns the system of the job rank that ctx belongs to, or nil.
func SystemOf(ctx context.Context) *System { return (*System)(system.From(ctx)) }
