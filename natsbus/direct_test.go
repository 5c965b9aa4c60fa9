package natsbus_test

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

var direct = natsbus.Config{Direct: true, DirectListen: "127.0.0.1:0", DeadAfter: time.Minute}

func (n *node) path(to *node) natsbus.Path { return n.Stats().Paths[to.Self()] }

// busyUntil keeps the link from a to b busy until its path is ok.
func busyUntil(t *testing.T, a, b *node, ok func(natsbus.Path) bool) {
	t.Helper()
	natstest.Eventually(t, "the link's path", func() bool {
		for range 16 {
			exchange(t, a, b)
		}
		return ok(a.path(b))
	})
}

func goDirect(t *testing.T, a, b *node) {
	t.Helper()
	busyUntil(t, a, b, func(p natsbus.Path) bool { return p.Direct && b.path(a).Direct })
}

func TestABusyLinkLeavesNATS(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate
	defer web.Close()
	withTLS := natstest.Server(t, func(o *natsserver.Options) {
		o.TLSConfig, o.TLSTimeout = &tls.Config{Certificates: web.TLS.Certificates}, 30
	})
	trust := nats.Secure(web.Client().Transport.(*http.Transport).TLSClientConfig)

	for _, secure := range []bool{false, true} {
		s, options := natstest.Server(t, natstest.MaxPayload(512)), []nats.Option{}
		if secure {
			s, options = withTLS, append(options, trust)
		}
		cfg := natsbus.Config{Direct: true, DeadAfter: time.Minute, Node: strings.Repeat("n", 256)}
		a, b := start(t, s, cfg, options...), start(t, s, cfg, options...)
		exchange(t, a, b)
		if p := a.path(b); p.Direct || !strings.Contains(p.Reason, "not been busy") {
			t.Errorf("after one message the path is %+v", p)
		}
		goDirect(t, a, b)
		if want := (natsbus.Path{Direct: true, TLS: secure}); a.path(b) != want || b.path(a) != want {
			t.Errorf("the paths are %+v and %+v, want %+v", a.path(b), b.path(a), want)
		}

		before := a.Conn().Stats().OutBytes
		var kept []natsbus.Message
		for i := range 24 {
			check(t, a.Link(b.Self()).Request("box", "back", bytes.Repeat([]byte{byte(i)}, 1<<i/8)))
			kept = append(kept, next(t, b.messages))
		}
		for i, m := range kept {
			if !bytes.Equal(m.Data, bytes.Repeat([]byte{byte(i)}, 1<<i/8)) || m.Mailbox != "box" {
				t.Errorf("message %d has not stayed as it was sent", i)
			}
		}
		if through := a.Conn().Stats().OutBytes - before; through > 1<<20 {
			t.Errorf("%d bytes went through NATS", through)
		}
		check(t, a.Close(within(t, time.Minute)))
		wantLoss(t, next(t, b.losses), a.Self(), natsbus.Left)
	}
}

func TestALinkSaysWhyItIsNotDirect(t *testing.T) {
	s := natstest.Server(t)
	a, off := start(t, s, direct), start(t, s, natsbus.Config{Direct: true, ViaNATS: true})
	for why, link := range map[string][2]*node{"off on the other node": {a, off}, "off on this node": {off, a}, "itself": {a, a}} {
		busyUntil(t, link[0], link[1], func(p natsbus.Path) bool { return !p.Direct && strings.Contains(p.Reason, why) })
	}
}

func TestDirectListenFixesThePort(t *testing.T) {
	s, cfg := natstest.Server(t), direct
	cfg.DirectListen = testkit.FreeAddress(t)
	a := start(t, s, cfg)
	_, err := natsbus.Open(t.Context(), a.Conn(), cfg)
	wantText(t, err, "TROUPE_DIRECT_LISTEN")
	check(t, a.Close(within(t, time.Minute)))
	goDirect(t, start(t, s, cfg), start(t, s, direct))

	for _, cfg.DirectListen = range []string{"7400", "host", "host:port", ":70000"} {
		_, err = natsbus.Open(t.Context(), a.Conn(), cfg)
		wantText(t, err, "Config.DirectListen")
	}
}

func TestANodeCutOffFromNATSIsLostAlthoughItsLinkIsDirect(t *testing.T) {
	t.Parallel()
	s, cfg := natstest.Server(t), direct
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	cfg.DeadAfter = time.Second
	a, b := start(t, s, cfg), start(t, proxy, direct)
	goDirect(t, a, b)
	proxy.Cut()
	l := b.Link(a.Self())
	natstest.Eventually(t, "the loss", func() bool {
		_ = l.Post("box") // it fails only if b loses the link
		for len(a.messages) > 0 {
			<-a.messages
		}
		return len(a.losses) > 0
	})
	wantLoss(t, next(t, a.losses), b.Self(), natsbus.Silent)
}
