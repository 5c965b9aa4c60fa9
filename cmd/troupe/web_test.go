//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
)

func get(t *testing.T, url, host string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Host, request.Close = host, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body) // a short one fails the comparison
	return response.StatusCode, string(data)
}

const pageAddress = `(http://127\.0\.0\.1:\d+/)\n`

func expectPage(t *testing.T, url string) {
	t.Helper()
	if _, body := get(t, url, ""); !strings.Contains(body, "<title>troupe") {
		t.Errorf("the page is %.200q", body)
	}
	var body string
	if !eventually(func() bool { _, body = get(t, url+"?data", "localhost"); return strings.Contains(body, "cycle: ") }) || strings.Contains(body, secret) {
		t.Errorf("the page's data is %s", body)
	}
	if status, _ := get(t, url+"?data", "other.test"); status != http.StatusForbidden {
		t.Errorf("a request under another site's name got status %d", status)
	}
}

func TestWebServesThePageOnLoopback(t *testing.T) {
	t.Parallel()
	web := startHang(t, "wrong tag", "solve").troupe("web").start()
	expectPage(t, web.await(1, pageAddress)[0])
	web.signal(os.Interrupt)
	web.expect(0)
}

func TestRunPrintsThePagesAddress(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"-web"}, {"-web", "-embed"}} {
		s := startHang(t, "wrong tag", "solve", flags...)
		var address []string
		if !eventually(func() bool {
			address = regexp.MustCompile(pageAddress).FindStringSubmatch(s.stderr.String())
			return address != nil
		}) {
			t.Fatalf("no address in %s", &s.stderr)
		}
		expectPage(t, address[1])
		s.signal(os.Interrupt)
		s.expect(130)
	}
}

func TestTraceShowsAStuckJob(t *testing.T) {
	t.Parallel()
	s, file := startHang(t, "receive cycle", "solve"), filepath.Join(t.TempDir(), "trace.json")
	var p *process
	if !eventually(func() bool { // until all ranks have come to their waits
		p = s.troupe("trace", "-for", "500ms", "-out", file, "-timeout", "20s").start()
		return p.wait() == nil && strings.Contains(p.stderr.String(), "wrote 4 events of 4 ranks on 2 nodes")
	}) {
		t.Fatal(&p.stderr)
	}
	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			Dur      float64
		}
	}
	data, err := os.ReadFile(file)
	if err != nil || json.Unmarshal(data, &trace) != nil {
		t.Fatalf("%v: the file holds %s", err, data)
	}
	waits := 0
	for _, e := range trace.TraceEvents {
		if e.Ph == "X" && e.Name == "wait in recv" && e.Dur > 0 {
			waits++
		}
	}
	if waits != 4 {
		t.Errorf("the file has %d waits: %s", waits, data)
	}
}

type sleeper struct{}

func (*sleeper) Nap(ctx context.Context, _ string) error { return compute(ctx) }

func TestNamesStayTextInATerminal(t *testing.T) {
	t.Parallel()
	const name = "<img src=x onerror=alert(1)>\x1b[2J\u009b31m\u202e\r\n\tx"
	node, err := embedded.Start(t.Context(), embedded.Config{
		Listen: "127.0.0.1:0", Token: "sesame", Bus: natsbus.Config{Node: name, Namespace: "shop", DeadAfter: patience},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		now, cancel := context.WithCancel(t.Context())
		cancel()
		_ = node.Close(now) // it reports the messages that are left
	}()
	pool, err := actor.SpawnPool(t.Context(), node.System(), 2, func(context.Context) (*sleeper, error) { return new(sleeper), nil },
		actor.Name(name), actor.Mailbox(1, actor.Block))
	for i := 0; i < 2 && err == nil; i++ {
		err = actor.Tell(t.Context(), pool.Rank(1), (*sleeper).Nap, secret)
	}
	if err != nil {
		t.Fatal(err)
	}

	s := scene{troupe(t), []string{"NATS_TOKEN=wrong", "TROUPE_NAMESPACE=shop"}}
	quoted := regexp.QuoteMeta(fmt.Sprintf("%q", name))
	for pattern, args := range map[string][]string{
		quoted + " +pool +2 +1 +1 +0 +1 full, 1 idle":              {"ps"},
		"\n1 +" + quoted + " +full +1 +0":                          {"ps", name},
		"pool " + quoted + ", 2 ranks on 1 node\n  full: .*rank 1": {"why"},
		`\\u001b\[2J\\u009b31m\\u202e\\r\\n\\tx`:                   {"why", "-json"},
	} {
		got := s.settles(regexp.MustCompile(pattern), append(args, "-s", node.URL(), "--token", "sesame")...)
		if strings.ContainsAny(got, "\x1b\u009b\u202e\r\t") {
			t.Errorf("%q printed %q", args, got)
		}
	}
	s.troupe("ps", "-server", node.URL()).expect(1, "check the token")
	s.troupe("ps", "-server", node.URL(), "-token", "sesame", "-namespace", "other", "-timeout", "50ms").expect(1, `no node answered in namespace "other"`)
}
