package embedded_test

import (
	"bytes"
	"context"
	"errors"
	"log"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func setenv(t *testing.T, variables string) {
	t.Helper()
	for variable := range strings.SplitSeq(variables, "|") {
		if name, value, ok := strings.Cut(variable, "="); ok {
			t.Setenv(name, value)
		}
	}
}

func TestFromEnv(t *testing.T) {
	setenv(t, "NATS_URL=|NATS_TOKEN=secret\r\n|TROUPE_LISTEN=:1|TROUPE_CLUSTER_LISTEN=:2|TROUPE_ROUTES=a:2, b:2,|TROUPE_NAMESPACE=my app|TROUPE_VIA_NATS=1|TROUPE_DEAD_AFTER=3s|TROUPE_MAILBOX_BYTES=256MiB|TROUPE_MAX_MESSAGE=4GiB|TROUPE_STORE=/var/lib/my app\r")
	want := embedded.Config{
		StoreDir: "/var/lib/my app", Token: "secret", Listen: ":1", ClusterListen: ":2", Routes: []string{"a:2", "b:2"},
		Bus: natsbus.Config{Namespace: "my app", ViaNATS: true, DeadAfter: 3 * time.Second, MailboxBytes: 256 << 20, MaxMessage: 4 << 30},
	}
	if got, err := embedded.FromEnv(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	const url = "NATS_URL=127.0.0.1:1|" // never dialled
	for variables, want := range map[string]string{
		"TROUPE_VIA_NATS=maybe":                        "TROUPE_VIA_NATS",
		"TROUPE_DEAD_AFTER=10":                         "TROUPE_DEAD_AFTER",
		"TROUPE_MAILBOX_BYTES=64MB":                    "TROUPE_MAILBOX_BYTES",
		"TROUPE_MAX_MESSAGE=-1":                        "TROUPE_MAX_MESSAGE",
		"TROUPE_MAILBOX_BYTES=0":                       "TROUPE_MAILBOX_BYTES",
		"TROUPE_MAILBOX_BYTES=9000000TiB":              "TROUPE_MAILBOX_BYTES",
		"TROUPE_DEAD_AFTER=1ns":                        "TROUPE_DEAD_AFTER",
		"TROUPE_NAMESPACE=" + strings.Repeat("n", 300): "TROUPE_NAMESPACE",
		"TROUPE_LISTEN=4222":                           "TROUPE_LISTEN",
		"TROUPE_ROUTES=a:1":                            "TROUPE_CLUSTER_LISTEN",
		"TROUPE_RANKS=-1":                              "TROUPE_RANKS",
		"TROUPE_JOB=j|TROUPE_NODES=2":                  "cannot reach each other: set NATS_URL",
		"TROUPE_PLACE=0 0 0":                           "has 2 ranks but the rankfile (TROUPE_PLACE) places 3",
		"NATS_URL=nats://me:secret%@host":              "NATS_URL",
		url + "NATS_CREDS=secret":                      "NATS_CREDS",
		url + "NATS_NKEY=secret":                       "NATS_NKEY must name a file",
		url + "NATS_NKEY=secret|NATS_CREDS=secret":     "both set",
		url + "NATS_PASSWORD=secret":                   "NATS_USER",
		url + "NATS_CA=run_test.go":                    "NATS_CA",
		url + "NATS_KEY=secret":                        "NATS_KEY",
		url + "NATS_CERT=run_test.go":                  "NATS_KEY",
	} {
		t.Run(want, func(t *testing.T) {
			setenv(t, variables)
			err := embedded.Run(t.Context(), 2, func(context.Context, *topology.Comm) error { return nil })
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
				t.Errorf("got %v", err)
			}
		})
	}
}

// logged returns what the default logger gets from now on.
func logged(t *testing.T) *bytes.Buffer {
	var text bytes.Buffer
	log.SetOutput(&text)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return &text
}

func TestUnknownVariablesGetOneWarning(t *testing.T) {
	setenv(t, "TROUPE_RANK=secret|TROUPE_NODE_COUNT=2|TROUPE_PORT=4222|troupe_typo=1")
	text := logged(t)
	if err := embedded.Run(t.Context(), 1, func(context.Context, *topology.Comm) error { return nil }); err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`^.* WARN .* unknown="TROUPE_NODE_COUNT TROUPE_PORT TROUPE_RANK troupe_typo" known=".*TROUPE_RANKS.*"\n$`)
	if !want.Match(text.Bytes()) || strings.Contains(text.String(), "secret") {
		t.Errorf("logged %q", text)
	}
}

func TestVariablesWithAMeaningGetNoWarning(t *testing.T) {
	manual, err := os.ReadFile("../docs/hosts.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`TROUPE_\w+`).FindAll(manual, -1) {
		t.Setenv(string(name), "1")
	}
	setenv(t, "TROUPE_EMPTY=|TROUPE_TEST_HUGE=1|TROUPE_CASES=folder|TROUPE_GRAPHS=folder")
	for _, service := range []string{"TROUPE", "TROUPE_NATS"} { // as Kubernetes describes them
		setenv(t, strings.ReplaceAll("@_SERVICE_HOST=192.0.2.1|@_SERVICE_PORT=4222|@_SERVICE_PORT_CLIENT=4222|"+
			"@_PORT=tcp://192.0.2.1:4222|@_PORT_4222_TCP=tcp://192.0.2.1:4222|@_PORT_4222_TCP_PROTO=tcp", "@", service))
	}
	setenv(t, "TROUPE_DEAD_AFTER=1s|TROUPE_DIRECT_LISTEN=:7400")
	text := logged(t)
	if _, err := embedded.FromEnv(); err != nil || text.Len() > 0 {
		t.Errorf("got %v, and logged %q", err, text)
	}
}

func TestSize(t *testing.T) {
	for _, c := range []struct {
		variables  string
		size, want int
		warns      bool
	}{
		{"", 3, 3, false},
		{"", 0, runtime.GOMAXPROCS(0), false},
		{"TROUPE_RANKS=5", 0, 5, false},
		{"TROUPE_RANKS=5", 5, 5, false},
		{"TROUPE_RANKS=5", 3, 3, true},
		{"TROUPE_SLOTS=7", 0, 7, false},
		{"TROUPE_JOB=j|TROUPE_NODES=1|TROUPE_PLACE=0 0@0 0|TROUPE_VIA_NATS=1", 0, 3, false},
	} {
		t.Run(c.variables, func(t *testing.T) {
			setenv(t, c.variables)
			text := logged(t)
			var ran atomic.Int64
			err := embedded.Run(t.Context(), c.size, func(context.Context, *topology.Comm) error { ran.Add(1); return nil })
			if err != nil || ran.Load() != int64(c.want) {
				t.Errorf("size %d ran %d ranks, want %d: %v", c.size, ran.Load(), c.want, err)
			}
			if c.warns != strings.Contains(text.String(), "TROUPE_RANKS") || !c.warns && text.Len() > 0 {
				t.Errorf("logged %q", text)
			}
		})
	}
}

func TestRunReturnsTheJobsError(t *testing.T) {
	failure := errors.New("no luck")
	err := embedded.Run(t.Context(), 3, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 2 {
			return failure
		}
		<-ctx.Done()
		return ctx.Err()
	})
	if rank, ok := errors.AsType[*topology.RankError](err); !ok || rank.Rank != 2 || !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}

func TestCancellationEndsAWaitForOtherNodes(t *testing.T) {
	setenv(t, "TROUPE_JOB=j|TROUPE_NODES=2|TROUPE_LISTEN=127.0.0.1:0")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := embedded.Run(ctx, 0, func(context.Context, *topology.Comm) error { return nil }); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
