package actor_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestCloseWithAnEndedContextSaysWhatWasLost(t *testing.T) {
	f := fleetOf(t, 2)
	var cfg natsbus.Config
	quiet(&cfg)
	node, err := embedded.Start(f.ctx, embedded.Config{Bus: cfg})
	f.ok(err)
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	defer func() { _ = node.Close(ended) }() // its error is checked below
	pool, err := actor.SpawnPool(f.ctx, node.System(), f.size, f.create, actor.Name("tenants"))
	f.ok(err)
	f.ok(actor.Tell(f.ctx, pool.Rank(0), (*tenant).Hold, 0))
	<-f.entered

	equal(f.stage, []string{pool.Wait(ended).Error()}, "pool tenants: context canceled")
	err = node.Close(ended)
	f.fails(err, "not handed over", "need a live context", context.Canceled)
	if strings.Contains(err.Error(), "job") {
		t.Errorf("there was no job, but Close says %q", err)
	}
}

func TestErrorsEscapeNames(t *testing.T) {
	const odd = "\u202e\x1b[2J\n"
	f := fleetOf(t, 2)
	cfg := natsbus.Config{Node: "node" + odd}
	quiet(&cfg)
	node, err := embedded.Start(f.ctx, embedded.Config{Bus: cfg})
	f.ok(err)
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	defer func() { _ = node.Close(ended) }() // its error is checked below
	pool, err := actor.SpawnPool(f.ctx, node.System(), f.size, f.create, actor.Name("pool"+odd))
	f.ok(err)
	f.ok(actor.Tell(f.ctx, pool.Rank(0), (*tenant).Hold, 0))
	<-f.entered

	for _, c := range []struct {
		err   error
		names string
	}{
		{pool.Wait(ended), "pool"},
		{pool.WaitHosts(ended, 2), "pool"},
		{actor.Do(ended, pool.Rank(0), (*tenant).Hold, 0), "pool"},
		{topology.Run(f.ctx, node.System(), 1, func(context.Context, *topology.Comm) error { return errRefused }), "node"},
		{&natsbus.LostError{Node: node.System().Bus().Self()}, "node"},
		{node.Close(ended), "pool"},
		{actor.TellAll(ended, pool, (*tenant).Hold, 0), "pool"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), strconv.Quote(c.names+odd)) || strings.ContainsAny(c.err.Error(), "\u202e\x1b") {
			t.Errorf("got %q, want the %s's name in quotes", c.err, c.names)
		}
	}
}

func TestFailedLookupNamesTheServer(t *testing.T) {
	f := fleetOf(t, 0)
	cfg := embedded.Config{Listen: "127.0.0.1:0", Token: "sesame"}
	quiet(&cfg.Bus)
	host, err := embedded.Start(f.ctx, cfg)
	f.ok(err)
	defer func() { f.ok(host.Close(f.ctx)) }()
	address := strings.TrimPrefix(host.URL(), "nats://")
	guest, err := embedded.Start(f.ctx, embedded.Config{URL: "nats://sesame@" + address, Bus: cfg.Bus})
	f.ok(err)
	defer func() { f.ok(guest.Close(f.ctx)) }()

	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	for node, want := range map[*embedded.Node]string{host: "on this process's embedded NATS server", guest: "on the NATS server " + address} {
		_, err := actor.LookupPool[*tenant](ended, node.System(), "absent")
		if f.fails(err, actor.ErrNoPool, want); strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q holds the token", err)
		}
	}
}
