package main

import (
	"fmt"
	"log/slog"
	"net"
	"strconv"

	protoactor "github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

type grain struct{ total int64 }

func (g *grain) Receive(ctx protoactor.Context) {
	if m, ok := ctx.Message().(*wrapperspb.Int64Value); ok {
		g.total += m.Value
		ctx.Respond(wrapperspb.Int64(g.total))
	}
}

// oneMember is a cluster provider that costs nothing: the member is this process, or that at an address.
type oneMember struct{ address, id string }

func (p oneMember) StartMember(c *cluster.Cluster) error {
	return oneMember{c.ActorSystem.Address(), c.ActorSystem.ID}.StartClient(c)
}

func (p oneMember) StartClient(c *cluster.Cluster) error {
	host, port, err := net.SplitHostPort(p.address)
	if err == nil {
		c.MemberList.UpdateClusterTopology(cluster.Members{{Id: p.id, Host: host, Port: int32(must(strconv.Atoi(port))), Kinds: []string{"counter"}}})
	}
	return err
}

func (oneMember) Shutdown(bool) error { return nil }

func newCluster(provider oneMember) *cluster.Cluster {
	system := protoactor.NewActorSystem(protoactor.WithLoggerFactory(func(*protoactor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	kind := cluster.NewKind("counter", protoactor.PropsFromProducer(func() protoactor.Actor { return &grain{} }))
	return cluster.New(system, cluster.Configure("bench", provider, disthash.New(), remote.Configure("127.0.0.1", 0), cluster.WithKinds(kind)))
}

func hostGrains([]string) string {
	c := newCluster(oneMember{})
	c.StartMember()
	return c.ActorSystem.Address() + " " + c.ActorSystem.ID
}

// hostCounters embeds the server, as a grain's host has its own.
func hostCounters([]string) string {
	cfg := embedded.Config{Listen: "127.0.0.1:0", Bus: quiet}
	cfg.Bus.Direct = true
	node := must(embedded.Start(ctx, cfg))
	spawn(node)
	atExit = func() { check(node.Close(ctx)) }
	return node.URL()
}

// grains compares a named set that is not durable with Proto.Actor's cluster grains, over 1,000 keys.
func grains(apart bool) {
	var set *actor.Keyed[*counter]
	var c *cluster.Cluster
	layout := "one process"
	if apart {
		layout = "two processes"
		ready, stop := start("troupe")
		defer stop()
		node := connect(ready())
		defer func() { check(node.Close(ctx)) }()
		set = must(actor.LookupKeyed[*counter](ctx, node.System(), "counters"))

		ready, stop = start("grains")
		defer stop()
		var host oneMember
		must(fmt.Sscan(ready(), &host.address, &host.id))
		c = newCluster(host)
		c.StartClient()
	} else {
		node := must(embedded.Start(ctx, embedded.Config{Bus: quiet}))
		defer func() { check(node.Close(ctx)) }()
		set, c = spawn(node), newCluster(oneMember{})
		c.StartMember()
	}
	all, one := keys()[:1000], wrapperspb.Int64(1)
	ours := func(caller, n int) { add(set, all[(16*caller+n)%len(all)], 1) }
	theirs := func(caller, n int) {
		_ = must(c.Request(all[(16*caller+n)%len(all)], "counter", one)).(*wrapperspb.Int64Value)
	}
	for n := range all {
		ours(0, n)
		theirs(0, n)
	}
	compare("not durable, "+layout+", 1 caller", 1, ours, theirs)
	compare("not durable, "+layout+", 64 callers", callers, ours, theirs)
}
