package natsserver

import (
	"context"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestNamesAreTheSameAtEachStartAndDifferBetweenMembers(t *testing.T) {
	type start struct{ hostname, address, listen string }
	for name, c := range map[string]struct {
		routes      string
		first, next start // two starts of one member
		other       start
	}{
		"by address, in new containers": {"10.0.0.1 10.0.0.2", start{"f3a", "10.0.0.1", "0.0.0.0"}, start{"9c2", "10.0.0.1", "0.0.0.0"}, start{"f3a", "10.0.0.2", "0.0.0.0"}},
		"by a name that resolves":       {"one two", start{"f3a", "10.0.0.1", "0.0.0.0"}, start{"9c2", "10.0.0.1", "10.0.0.1"}, start{"f3a", "10.0.0.2", "0.0.0.0"}},
		"pods that move":                {"p-1.svc p-10.svc", start{"p-1", "10.0.0.7", "10.0.0.7"}, start{"p-1", "10.0.0.8", "10.0.0.8"}, start{"p-10", "10.0.0.7", "10.0.0.7"}},
		"not among the routes":          {"seed", start{"h", "10.0.0.7", "0.0.0.0"}, start{"h", "10.0.0.7", "0.0.0.0"}, start{"h", "10.0.0.8", "0.0.0.0"}},
		"each lists itself as loopback": {"localhost seed", start{"a", "10.0.0.7", "0.0.0.0"}, start{"a", "10.0.0.7", "0.0.0.0"}, start{"b", "10.0.0.7", "0.0.0.0"}},
		"on one host's loopback":        {"127.0.0.1 127.0.0.2", start{"h", "10.0.0.7", "127.0.0.1"}, start{"h", "10.0.0.8", "127.0.0.1"}, start{"h", "10.0.0.7", "127.0.0.2"}},
	} {
		var routes []*url.URL
		for route := range strings.FieldsSeq(c.routes) {
			routes = append(routes, &url.URL{Host: route + ":6222"})
		}
		lookup := func(_ context.Context, _, name string) ([]netip.Addr, error) {
			ip, err := netip.ParseAddr(strings.NewReplacer("one", "10.0.0.1", "two", "10.0.0.2").Replace(name))
			return []netip.Addr{ip}, err
		}
		nameOf := func(s start) string {
			return host{s.hostname, []netip.Addr{netip.MustParseAddr(s.address)}, lookup}.name(s.listen, 6222, routes)
		}
		if first, next, other := nameOf(c.first), nameOf(c.next), nameOf(c.other); first != next || first == other {
			t.Errorf("%s: a member is %s and then %s, and another is %s", name, first, next, other)
		}
	}
}

func TestAStoreKeepsItsServersNameAndSyncsEachWrite(t *testing.T) {
	cfg := Config{ClusterListen: "127.0.0.1:0", Routes: []string{start(t, Config{ClusterListen: testkit.FreeAddress(t)}).nats.ClusterAddr().String()}, StoreDir: t.TempDir()}
	first := start(t, cfg)
	if !first.nats.JetStreamConfig().SyncAlways || start(t, Config{}).nats.JetStreamConfig().SyncAlways {
		t.Error("only a store that lasts should be synced")
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	if next := start(t, cfg); next.nats.Name() != first.nats.Name() {
		t.Errorf("%s came back as %s", first.nats.Name(), next.nats.Name())
	}
}
