package natsserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	testkit.Parallel(4)
	goleak.VerifyTestMain(m)
}

const secret = "s3cret/t@ken"

func start(t *testing.T, cfg Config) *Server {
	t.Helper()
	s, err := Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func connect(t *testing.T, s *Server, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := natsconn.DialInProcess(t.Context(), s, slog.Default(), opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nc.Close)
	return nc
}

func TestPrivateServerHasNoSocketAndNoFolderUntilJetStreamIsUsed(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	t.Setenv("TMP", temp)
	folders := func() int {
		entries, err := os.ReadDir(temp)
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	s := start(t, Config{})
	js, err := jetstream.New(connect(t, s))
	if err != nil {
		t.Fatal(err)
	}
	if s.URL() != "" || s.nats.Addr() != nil || folders() != 0 {
		t.Errorf("an unused server has URL %q, address %v and %d folders", s.URL(), s.nats.Addr(), folders())
	}
	kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"})
	if err == nil {
		_, err = kv.Create(t.Context(), "key", []byte("value"))
	}
	if err != nil || folders() != 1 {
		t.Fatalf("using JetStream gave %v and %d folders", err, folders())
	}
	if err := s.Close(); err != nil || folders() != 0 {
		t.Errorf("Close gave %v and left %d folders", err, folders())
	}
}

func TestStartSaysWhyItCannot(t *testing.T) {
	busy := strings.TrimPrefix(start(t, Config{Listen: "127.0.0.1:0"}).URL(), "nats://")
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		cfg  Config
		want string
	}{
		{Config{Listen: busy, Token: secret}, "listen tcp " + busy + ": bind"},
		{Config{ClusterListen: busy, Token: secret}, "listen tcp " + busy + ": bind"},
		{Config{Listen: ":0"}, "needs a token"},
		{Config{Listen: "0.0.0.0:0"}, "needs a token"},
		{Config{Listen: "127.0.0.1:0", ClusterListen: "[::]:0"}, "needs a token"},
		{Config{Listen: "4222"}, `(TROUPE_LISTEN): "4222" is not host:port`},
		{Config{Routes: []string{busy}}, "needs ClusterListen"},
		{Config{ClusterListen: "127.0.0.1:0"}, "needs a fixed port"},
		{Config{ClusterListen: "127.0.0.1:0", Routes: []string{"nats://me:" + secret + "@" + busy}}, "without credentials"},
		{Config{StoreDir: file}, "set StoreDir"},
	} {
		s, err := Start(c.cfg)
		if err == nil {
			t.Errorf("%+v started, and closed with %v", c.cfg, s.Close())
		} else if !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%+v: got %v, want %s", c.cfg, err, c.want)
		}
	}
}

func TestFolderThatCannotBeRemovedFailsNothing(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	s := start(t, Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	s.tempDir = t.TempDir() + "/." // which RemoveAll refuses, even to root
	if err := s.Close(); err != nil || !strings.Contains(log.String(), "could not remove") {
		t.Errorf("got %v, and the log %q", err, &log)
	}
}

// stallOnce makes connections. It hands over the first only when the server has pinged it.
type stallOnce struct {
	connect func() (net.Conn, error)
	made    int
}

func (s *stallOnce) Dial(_, _ string) (net.Conn, error) { return s.InProcessConn() }

func (s *stallOnce) InProcessConn() (net.Conn, error) {
	conn, err := s.connect()
	if s.made++; err != nil || s.made > 1 {
		return conn, err
	}
	in := bufio.NewReader(conn)
	info, err := in.ReadString('\n')
	if err == nil {
		_, err = in.Peek(1)
	}
	return replayed{conn, io.MultiReader(strings.NewReader(info), in)}, err
}

type replayed struct {
	net.Conn
	in io.Reader
}

func (r replayed) Read(b []byte) (int, error) { return r.in.Read(b) }

func TestDialOutlastsAPingInItsHandshake(t *testing.T) {
	t.Parallel()
	s := start(t, Config{Listen: "127.0.0.1:0"})
	for _, socket := range []bool{true, false} {
		t.Run(fmt.Sprint("socket=", socket), func(t *testing.T) {
			t.Parallel()
			var nc *nats.Conn
			var err error
			way := &stallOnce{connect: s.InProcessConn}
			if socket {
				way.connect = func() (net.Conn, error) { return net.Dial("tcp", s.nats.Addr().String()) }
				nc, err = natsconn.Dial(t.Context(), s.URL(), slog.Default(), nats.SetCustomDialer(way), nats.Timeout(time.Minute))
			} else {
				nc, err = natsconn.DialInProcess(t.Context(), way, slog.Default())
			}
			if err != nil {
				t.Fatal(err)
			}
			if nc.Close(); way.made < 2 {
				t.Error("the ping has not met the handshake")
			}
		})
	}
}

func TestDialSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	address := strings.TrimPrefix(start(t, Config{Listen: "127.0.0.1:0", Token: "right"}).URL(), "nats://")
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { silent.Close() })
	closed := testkit.FreeAddress(t)
	for name, c := range map[string]struct{ url, want string }{
		"wrong token":    {"nats://s3cret@" + address, "NATS_TOKEN"},
		"nobody listens": {"nats://me:s3cret@" + closed, closed + ": nats: no servers available for connection: connection refused"},
		"nobody answers": {"s3cret@" + silent.Addr().String(), "NATS server's client port"},
		"malformed":      {"nats://me:s3cret%zz@" + address, "NATS_URL) is malformed"},
		"unescaped":      {"nats://s3cret/x@" + address, "NATS_URL) is malformed"},
		"empty":          {",", "names no server"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := natsconn.Dial(t.Context(), c.url, slog.Default())
			if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("got %v, want %s", err, c.want)
			}
		})
	}
}

func TestTokenGuardsRoutes(t *testing.T) {
	routes := testkit.FreeAddress(t)
	first := start(t, Config{ClusterListen: routes, Token: secret, Logger: slog.New(slog.DiscardHandler)})
	log, logged := testkit.FirstWarning()
	stranger := start(t, Config{ClusterListen: "127.0.0.1:0", Routes: []string{routes}, Token: "wrong", Logger: log})
	if line := <-logged; !strings.Contains(line, "same token") || strings.Contains(line, "wrong") {
		t.Errorf("logged %s", line)
	}
	if err := stranger.Close(); err != nil {
		t.Fatal(err)
	}

	second := start(t, Config{ClusterListen: "127.0.0.1:0", Routes: []string{routes}, Token: secret})
	if _, err := connect(t, first, nats.Token(secret)).Subscribe("ping", func(m *nats.Msg) { _ = m.Respond(nil) }); err != nil {
		t.Fatal(err)
	}
	nc := connect(t, second, nats.Token(secret))
	var err error
	for err = nats.ErrNoResponders; errors.Is(err, nats.ErrNoResponders); time.Sleep(5 * time.Millisecond) {
		_, err = nc.Request("ping", nil, time.Minute)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestWaitForNodesIgnoresOnlookers(t *testing.T) {
	s := start(t, Config{Listen: "127.0.0.1:0"})
	subscribe := func(nc *nats.Conn, subject string) *nats.Subscription {
		sub, err := nc.SubscribeSync(subject)
		if err = errors.Join(err, nc.Flush()); err != nil {
			t.Fatal(err)
		}
		return sub
	}
	subscribe(connect(t, s), "troupe.node.*.>")
	mailboxes := subscribe(connect(t, s), "troupe.node.n1.>")
	named := connect(t, s, nats.Name(natsconn.NodePrefix+"alpha"))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.WaitForNodes(ended); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "alpha") || !strings.Contains(err.Error(), "a node at") {
		t.Errorf("got %v", err)
	}
	named.Close()
	if err := errors.Join(mailboxes.Unsubscribe(), s.WaitForNodes(t.Context())); err != nil {
		t.Error(err)
	}
}

func BenchmarkStartAndClose(b *testing.B) {
	for b.Loop() {
		s, err := Start(Config{})
		if err == nil {
			err = s.Close()
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
