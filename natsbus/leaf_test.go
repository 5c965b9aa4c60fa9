package natsbus_test

import (
	"bytes"
	"errors"
	"sync"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/store/kv"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

// twoJetStreams returns a hub in the domain "hub", and a leaf with a JetStream of its own.
func twoJetStreams(t *testing.T) (link *natstest.Hub, hub, leaf *natsserver.Server) {
	link = natstest.NewHub(t)
	hub = natstest.Server(t, natstest.JetStream(t), natstest.Domain("hub"), link.Option)
	return link, hub, link.Leaf(natstest.JetStream(t))
}

func (n *node) refused(t *testing.T) bool {
	_, _, err := n.Load(t.Context(), "key")
	if err != nil && !errors.Is(err, kv.ErrTwoArbiters) {
		t.Error(err)
	}
	return err != nil
}

func TestANewcomerWithAnotherBucketIsRefusedForGood(t *testing.T) {
	t.Parallel()
	for _, handMade := range []bool{false, true} {
		link, hub, leaf := twoJetStreams(t)
		a, b := start(t, hub, natsbus.Config{}), start(t, leaf, natsbus.Config{})
		if handMade { // as buckets were made before they had a number, and the newcomer's is the older
			for _, n := range []*node{b, a} {
				must(must(jetstream.New(n.Conn())).CreateStream(t.Context(), jetstream.StreamConfig{
					Name: "KV_" + n.Bucket(), Description: "troupe's decisions", Subjects: []string{"$KV." + n.Bucket() + ".>"}, MaxMsgsPerSubject: 1,
				}))
			}
		}
		must(a.Decide(t.Context(), "key", nil))
		exchange(t, a, b)
		natstest.Eventually(t, "the refusal", func() bool { return b.refused(t) })
		link.Cut()
		_, err := b.Decide(t.Context(), "key", nil)
		if wantText(t, err, "NATS_JS_DOMAIN"); a.refused(t) {
			t.Error("the node that came first was refused")
		}
	}
}

func TestOfTwoBucketsOneIsGivenUp(t *testing.T) {
	t.Parallel()
	for _, apart := range []bool{false, true} {
		link, hub, leaf := twoJetStreams(t)
		var nodes []*node
		for _, s := range []server{hub, hub, leaf, leaf} {
			nodes = append(nodes, start(t, s, natsbus.Config{}))
		}
		if apart {
			link.Cut()
		}
		var wg sync.WaitGroup
		for _, n := range nodes {
			wg.Go(func() { n.refused(t) })
		}
		wg.Wait()
		link.Heal()
		natstest.Eventually(t, "one side's refusal", func() bool {
			return nodes[0].refused(t) && nodes[1].refused(t) || nodes[2].refused(t) && nodes[3].refused(t)
		})
		if apart && nodes[0].refused(t) && nodes[2].refused(t) {
			t.Error("both sides gave up")
		}
	}
}

func TestABucketThatWasMadeAgainIsNoSecondOne(t *testing.T) {
	s := natstest.Server(t, natstest.JetStream(t))
	nodes := []*node{start(t, s, natsbus.Config{})}
	for range 5 {
		contest(t, nodes, "key")
		check(t, must(jetstream.New(nodes[0].Conn())).DeleteKeyValue(t.Context(), nodes[0].Bucket()))
		nodes = append(nodes, start(t, s, natsbus.Config{}))
		contest(t, nodes[len(nodes)-1:], "key")
	}
	contest(t, nodes, "key")
}

func TestADomainGivesLeafAndHubOneArbiter(t *testing.T) {
	t.Parallel()
	_, hub, leaf := twoJetStreams(t)
	cfg := natsbus.Config{JetStreamDomain: "hub"}
	nodes := []*node{start(t, hub, cfg), start(t, leaf, cfg), start(t, hub, natsbus.Config{})}
	contest(t, nodes, "key")
	check(t, nodes[1].Forget(t.Context(), "key"))
	if keys := must(nodes[0].Keys(t.Context(), "")); len(keys) > 0 {
		t.Errorf("the hub has %q", keys)
	}

	_, err := start(t, leaf, natsbus.Config{JetStreamDomain: "hob"}).Decide(t.Context(), "key", nil)
	if wantText(t, err, `domain "hob"`); !errors.Is(err, natsbus.ErrNoJetStream) {
		t.Errorf("got %v", err)
	}
	_, err = natsbus.Open(t.Context(), nodes[0].Conn(), natsbus.Config{JetStreamDomain: "a.>"})
	wantText(t, err, "Config.JetStreamDomain")
}

func TestABucketMadeThroughALeafHasThreeReplicas(t *testing.T) {
	t.Parallel()
	link := natstest.NewHub(t)
	hub := natstest.Cluster(t, 3, natstest.JetStream(t), natstest.Domain("hub"), link.Option)
	leaf := link.Leaf()
	_, err := start(t, leaf, natsbus.Config{}).Decide(t.Context(), "key", nil)
	wantText(t, err, "if it is a leaf node")

	a := start(t, leaf, natsbus.Config{JetStreamDomain: "hub"})
	contest(t, []*node{a}, "key")
	if replicas := bucketInfo(t, hub[0]).Config.Replicas; replicas != 3 {
		t.Errorf("the bucket has %d replicas", replicas)
	}
}

func TestAnOlderBucketOfOneReplicaIsReportedInAClusterOnly(t *testing.T) {
	t.Parallel()
	link := natstest.NewHub(t)
	natstest.Cluster(t, 3, natstest.JetStream(t), natstest.Domain("hub"), link.Option)
	leaf := link.Leaf(natstest.JetStream(t), natstest.Domain("edge"), func(o *natsserver.Options) { o.ServerName = "edge" })
	bare := link.Leaf()
	for domain, s := range map[string]server{"hub": bare, "edge": leaf} {
		n := start(t, s, natsbus.Config{Namespace: domain, JetStreamDomain: domain})
		js := must(jetstream.NewWithDomain(n.Conn(), domain))
		natstest.Eventually(t, "a bucket of one replica", func() bool {
			_, err := js.CreateStream(within(t, time.Second), jetstream.StreamConfig{
				Name: "KV_" + n.Bucket(), Subjects: []string{"$KV." + n.Bucket() + ".>"}, MaxMsgsPerSubject: 1,
			})
			return err == nil
		})
		contest(t, []*node{n}, "key")
		if warned := n.logged("--replicas 3"); warned != (domain == "hub") {
			t.Errorf("in the domain %s, warned is %v", domain, warned)
		}
	}
}

// sendLarge sends a message of many frames, and checks what arrives.
func sendLarge(t *testing.T, from, to *node) {
	t.Helper()
	data := bytes.Repeat([]byte("0123456"), 50_000)
	check(t, from.Link(to.Self()).Post("box", data))
	if m := next(t, to.messages); !bytes.Equal(m.Data, data) {
		t.Errorf("got %d other bytes", len(m.Data))
	}
}

func TestALeafsSmallerPayloadIsKeptTo(t *testing.T) {
	t.Parallel()
	link := natstest.NewHub(t)
	hub := natstest.Server(t, link.Option)
	a, b := start(t, hub, natsbus.Config{}), start(t, link.Leaf(natstest.MaxPayload(8<<10)), natsbus.Config{})
	sendLarge(t, a, b)
	sendLarge(t, b, a)
	if resends := a.Stats().Resends; resends > 0 {
		t.Errorf("it took %d resends", resends)
	}
}

func TestASmallerPayloadOnTheWayIsFoundOut(t *testing.T) {
	t.Parallel()
	link := natstest.NewHub(t)
	natstest.Server(t, natstest.MaxPayload(4<<10), link.Option)
	a, b := start(t, link.Leaf(), natsbus.Config{}), start(t, link.Leaf(), natsbus.Config{})
	sendLarge(t, a, b)
	if !a.logged("one max_payload") {
		t.Error("no warning")
	}
}

func TestACutOffLeaderGivesNoOldValue(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	servers, cut := natstest.SplittableCluster(t, 3, natstest.JetStream(t))
	var nodes []*node
	for _, s := range servers {
		nodes = append(nodes, start(t, s, natsbus.Config{}))
	}
	contest(t, nodes, "key")
	_, revision, err := nodes[0].Load(t.Context(), "key")
	check(t, err)
	leader := -1
	natstest.Eventually(t, "a leader", func() bool {
		for i, s := range servers {
			if s.JetStreamIsStreamLeader("$G", "KV_"+nodes[0].Bucket()) {
				leader = i
			}
		}
		return leader >= 0
	})
	heal := cut(leader)
	for name, read := range map[string]func() error{
		"Load":   func() error { _, _, err := nodes[leader].Load(within(t, 300*time.Millisecond), "key"); return err },
		"Keys":   func() error { _, err := nodes[leader].Keys(within(t, 300*time.Millisecond), ""); return err },
		"Decide": func() error { _, err := nodes[leader].Decide(within(t, 300*time.Millisecond), "key", nil); return err },
	} {
		if read() == nil {
			t.Errorf("%s was answered by a leader that is cut off", name)
		}
	}
	must(nodes[(leader+1)%3].CompareAndSwap(t.Context(), "key", revision, []byte("new")))
	heal()
	if value, _, err := nodes[leader].Load(t.Context(), "key"); string(value) != "new" {
		t.Errorf("got %q, %v", value, err)
	}
}

// Just after a cut has healed, the former leader answers beside the new one. A subscriber stands in for it.
func TestAFormerLeadersAnswerIsNotTaken(t *testing.T) {
	t.Parallel()
	servers, _ := natstest.SplittableCluster(t, 3, natstest.JetStream(t))
	for _, s := range servers {
		n := start(t, s, natsbus.Config{})
		key := n.Self().Name
		must(n.Decide(t.Context(), key, []byte("value")))
		former := must(n.Conn().Subscribe("$JS.API.STREAM.MSG.GET.KV_"+n.Bucket(), func(m *nats.Msg) {
			_ = m.Respond([]byte(`{"error": {"code": 404, "err_code": 10037, "description": "no message found"}}`))
		}))
		check(t, former.AutoUnsubscribe(1))
		if value, _, err := n.Load(t.Context(), key); string(value) != "value" {
			t.Errorf("got %q, %v", value, err)
		}
	}
}
