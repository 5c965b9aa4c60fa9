package natsbus_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/jwt/v2"
	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func bucketInfo(t *testing.T, s server, options ...nats.Option) *jetstream.StreamInfo {
	return must(must(jetstream.New(natstest.Connect(t, s, options...))).Stream(t.Context(), "KV_troupe-troupe")).CachedInfo()
}

// hosted returns the settings of servers under an operator, and of a user whose account has those limits.
func hosted(t *testing.T, tiers jwt.JetStreamTieredLimits) (natstest.Option, nats.Option) {
	operator, resolver := must(nkeys.CreateOperator()), new(natsserver.MemAccResolver)
	newAccount := func(tiers jwt.JetStreamTieredLimits) nkeys.KeyPair {
		key := must(nkeys.CreateAccount())
		claims := jwt.NewAccountClaims(must(key.PublicKey()))
		claims.Limits.JetStreamTieredLimits = tiers
		check(t, resolver.Store(claims.Subject, must(claims.Encode(operator))))
		return key
	}
	system, account, user := newAccount(nil), newAccount(tiers), must(nkeys.CreateUser())
	return func(o *natsserver.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{must(operator.PublicKey())}, resolver, must(system.PublicKey())
	}, nats.UserJWTAndSeed(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), string(must(user.Seed())))
}

func TestAnAccountWithOneReplicaGetsOneWithAWarning(t *testing.T) {
	t.Parallel()
	operator, user := hosted(t, jwt.JetStreamTieredLimits{"R1": {DiskStorage: 5 << 20, Streams: 10, MaxBytesRequired: true}})
	s := natstest.Cluster(t, 3, natstest.JetStream(t), operator)[0]
	a := start(t, s, natsbus.Config{}, user)
	contest(t, []*node{a}, "key")
	if replicas := bucketInfo(t, s, user).Config.Replicas; replicas != 1 || !a.logged("too few replicas") {
		t.Errorf("the bucket has %d replicas, and the log: %s", replicas, &a.log)
	}
}

func TestAnAccountThatDemandsASizeGetsOne(t *testing.T) {
	for _, limits := range []jwt.JetStreamLimits{
		{DiskStorage: 1 << 30},
		{DiskStorage: 1 << 20},
		{DiskStorage: 1 << 30, DiskMaxStreamBytes: 100_000},
	} {
		limits.Streams, limits.MaxBytesRequired = 10, true
		operator, user := hosted(t, jwt.JetStreamTieredLimits{"R1": limits})
		a := start(t, natstest.Server(t, natstest.JetStream(t), operator), natsbus.Config{}, user)
		contest(t, []*node{a}, "key")
		if a.logged("WARN") {
			t.Errorf("%+v: %s", limits, &a.log)
		}
	}
}

func TestAFullStoreIsNamedAndCanBeEmptied(t *testing.T) {
	for want, limits := range map[string]jwt.JetStreamLimits{
		"account's JetStream storage is full": {DiskStorage: 100_000, Streams: 10},
		"the stream is full":                  {DiskStorage: 1 << 20, DiskMaxStreamBytes: 100_000, Streams: 10, MaxBytesRequired: true},
	} {
		operator, user := hosted(t, jwt.JetStreamTieredLimits{"R1": limits})
		a := start(t, natstest.Server(t, natstest.JetStream(t), operator), natsbus.Config{}, user)
		value := make([]byte, 30_000)
		var err error
		for i := 0; err == nil && i < 10; i++ {
			_, err = a.Decide(t.Context(), fmt.Sprint(i), value)
		}
		wantText(t, err, want)
		for _, key := range must(a.Keys(t.Context(), "")) {
			check(t, a.Forget(t.Context(), key))
		}
		must(a.Decide(t.Context(), "key", value))
	}
}

func TestAWatcherOfAllSubjectsHidesNothing(t *testing.T) {
	t.Parallel()
	watched := func(s server) *node {
		spy := natstest.Connect(t, s)
		must(spy.Subscribe(">", func(*nats.Msg) {}))
		check(t, spy.Flush())
		return start(t, s, natsbus.Config{})
	}
	if _, err := watched(natstest.Server(t)).Decide(t.Context(), "key", nil); !errors.Is(err, natsbus.ErrNoJetStream) {
		t.Errorf("got %v", err)
	}
	a := watched(natstest.Server(t, natstest.JetStream(t)))
	contest(t, []*node{a}, "key")
	check(t, must(jetstream.New(a.Conn())).DeleteKeyValue(t.Context(), a.Bucket()))
	contest(t, []*node{a}, "key")
	if !a.logged("vanished") {
		t.Error("no warning")
	}
}

func TestALoweredPayloadDoesNotEndTheNode(t *testing.T) {
	s, reload := natstest.Reloadable(t, "")
	a, b := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
	heard := make(chan []byte, 1)
	must(a.Subscribe("topic", func(_ natsbus.Node, data []byte) { heard <- data }))
	contest(t, []*node{a, b}, "key")
	for _, limit := range []string{"16KB", "4KB"} {
		reload("max_payload: " + limit)
		sendLarge(t, a, b)
		sendLarge(t, b, a)
		contest(t, []*node{a, b}, limit)
		check(t, b.Announce("topic", nil))
		next(t, heard)
	}
	if check(t, a.Close(t.Context())); !a.Conn().IsClosed() || len(b.losses) > 1 {
		t.Errorf("the connection that the bus made is %v, and its peer has lost %d links", a.Conn().Status(), len(b.losses))
	}
}

func TestTheProgramsOwnRefusedSubscriptionDoesNotEndTheNode(t *testing.T) {
	s := natstest.Server(t, natstest.Config(t, "max_subscriptions: 3"))
	a := start(t, s, natsbus.Config{})
	var own []*nats.Subscription
	for a.Conn().LastError() == nil {
		own = append(own, must(a.Conn().SubscribeSync("own")))
		check(t, a.Conn().Flush())
	}
	for _, sub := range own {
		check(t, sub.Unsubscribe())
	}
	for range 2 {
		must(a.Subscribe("topic", func(natsbus.Node, []byte) {}))
	}
	exchange(t, a, a)

	must(a.Subscribe("excess", func(natsbus.Node, []byte) {}))
	wantText(t, next(t, a.losses), "all.excess: nats: server maximum subscriptions exceeded: raise max_subscriptions")
}
