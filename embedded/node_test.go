package embedded_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

func TestMain(m *testing.M) {
	ours := regexp.MustCompile(`^(NATS_|TROUPE_|SLURM_|JOB_COMPLETION)\w*`)
	for _, variable := range os.Environ() {
		if name := ours.FindString(variable); name != "" && !strings.HasPrefix(name, "TROUPE_TEST_") {
			_ = os.Unsetenv(name)
		}
	}
	testkit.Parallel(8) // the tests of clusters mostly wait for elections
	goleak.VerifyTestMain(m, natstest.ClusterLeaks()...)
}

func start(t *testing.T, cfg embedded.Config) *embedded.Node {
	t.Helper()
	node, err := embedded.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close(t.Context()) }) // that context has ended, so it does not wait
	return node
}

func TestZeroConfigListensNowhereAndHasTheArbiter(t *testing.T) {
	node := start(t, embedded.Config{})
	if node.URL() != "" || !node.Conn().IsConnected() {
		t.Errorf("URL is %q and the connection %v", node.URL(), node.Conn().Status())
	}
	if got, err := node.System().Bus().Decide(t.Context(), "key", []byte("value")); err != nil || string(got) != "value" {
		t.Errorf("Decide gave %q, %v", got, err)
	}
	if err := errors.Join(node.Close(t.Context()), node.Close(t.Context())); err != nil || !node.Conn().IsClosed() {
		t.Errorf("closing twice gave %v and left the connection %v", err, node.Conn().Status())
	}
}

func TestCloseWaitsForNodesThatUseTheServer(t *testing.T) {
	host := start(t, embedded.Config{Listen: "127.0.0.1:0", Token: "secret"})
	guest := start(t, embedded.Config{URL: host.URL(), Token: "secret"})
	onlooker, err := nats.Connect(host.URL(), nats.Token("secret"), nats.NoReconnect())
	if err != nil {
		t.Fatal(err)
	}
	defer onlooker.Close()

	hostLeft, closed := host.Conn().StatusChanged(nats.CLOSED), make(chan error, 1)
	go func() { closed <- host.Close(t.Context()) }()
	<-hostLeft
	if _, err := guest.System().Bus().Decide(t.Context(), "key", nil); err != nil || len(closed) > 0 {
		t.Errorf("the server went before its guest: %v", err)
	}
	if err := errors.Join(guest.Close(t.Context()), <-closed); err != nil {
		t.Error(err)
	}
}

func TestCloseNamesTheNodesThatItGaveUpOn(t *testing.T) {
	host := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	start(t, embedded.Config{URL: host.URL(), Bus: natsbus.Config{Node: "guest"}})
	if err := host.Close(testkit.Briefly(t.Context(), 50*time.Millisecond)); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "in use by guest") {
		t.Errorf("got %v", err)
	}
}

func TestNodeReconnectsForEverAndDecisionsOutliveARestart(t *testing.T) {
	cfg := embedded.Config{Listen: testkit.FreeAddress(t), StoreDir: t.TempDir()}
	host := start(t, cfg)
	attempts := make(chan int, 1)
	guest := start(t, embedded.Config{URL: host.URL(), Options: []nats.Option{nats.CustomReconnectDelay(func(n int) time.Duration {
		if n == 2*nats.DefaultMaxReconnect {
			attempts <- n
		}
		return time.Millisecond
	})}})
	if _, err := guest.System().Bus().Decide(t.Context(), "key", []byte("first")); err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := host.Close(ended); !errors.Is(err, context.Canceled) {
		t.Fatalf("Close gave %v", err)
	}
	<-attempts
	start(t, cfg)
	if got, err := guest.System().Bus().Decide(t.Context(), "key", []byte("second")); err != nil || string(got) != "first" {
		t.Errorf("Decide gave %q, %v", got, err)
	}
}

func TestStartSaysWhyItCannot(t *testing.T) {
	host := start(t, embedded.Config{Listen: "127.0.0.1:0", Token: "secret"})
	for want, cfg := range map[string]embedded.Config{
		"check the token":        {URL: host.URL(), Token: "secret2"},
		"bind":                   {Listen: host.URL(), Token: "secret"},
		"needs a token":          {Listen: ":0"},
		"unset one or the other": {URL: host.URL(), Listen: "127.0.0.1:0"},
		"DeadAfter":              {Listen: "127.0.0.1:0", Bus: natsbus.Config{DeadAfter: -1}},
	} {
		if _, err := embedded.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestStartEndsWithItsContext(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	cfg := embedded.Config{URL: silent.Addr().String(), Options: []nats.Option{nats.Timeout(time.Hour)}}
	if _, err := embedded.Start(ctx, cfg); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestTLSIsNotIgnoredBesideAURL(t *testing.T) {
	host := start(t, embedded.Config{Listen: "127.0.0.1:0"})
	if _, err := embedded.Start(t.Context(), embedded.Config{URL: host.URL(), TLS: new(tls.Config)}); err == nil || !strings.Contains(err.Error(), "nats.Secure") {
		t.Errorf("got %v", err)
	}
}
