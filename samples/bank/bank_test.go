package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	if os.Getenv("BANK_REPLICA") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type replica struct {
	*testing.T
	cmd *exec.Cmd
	out *bufio.Reader
	url string
}

func start(t *testing.T, store string, env ...string) *replica {
	r := &replica{T: t, cmd: exec.CommandContext(t.Context(), os.Args[0], "-listen", "127.0.0.1:0", "-store", store)}
	r.cmd.Env, r.cmd.Stderr = append(env, "BANK_REPLICA=1", "TROUPE_DEAD_AFTER=2s", testkit.NoLinger), t.Output()
	out, err := r.cmd.StdoutPipe()
	if err == nil {
		err = r.cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	r.out = bufio.NewReader(out)
	t.Cleanup(r.kill)
	return r
}

func (r *replica) kill() {
	_, _ = r.cmd.Process.Kill(), r.cmd.Wait() // it may have been killed before
}

// call sends a body, or else gets, and returns the status and the answer.
func (r *replica) call(path, id, body string) string {
	r.Helper()
	if r.url == "" {
		line, err := r.out.ReadString('\n')
		if err != nil {
			r.Fatal("the replica did not start: ", err)
		}
		r.url = strings.TrimSuffix(strings.TrimSpace(line), "NAME")
	}
	req, _ := http.NewRequest(http.MethodGet, r.url+path, strings.NewReader(body)) // the URL is sound
	if req.Header.Set("Idempotency-Key", id); body != "" {
		req.Method = http.MethodPost
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		r.Fatal(err)
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body) // a short one fails the test
	return fmt.Sprint(resp.StatusCode, " ", strings.TrimSpace(string(answer)))
}

func (r *replica) expect(path, id, body, want string) {
	r.Helper()
	if got := r.call(path, id, body); !strings.HasPrefix(got, want) {
		r.Fatalf("%s %s: got %s, want %s", path, body, got, want)
	}
}

func (r *replica) await(account string, balance int) {
	r.Helper()
	natstest.Eventually(r, fmt.Sprint(account, " to have ", balance), func() bool { return r.call(account, "", "") == ok(balance) })
}

func ok(balance int) string { return fmt.Sprintf(`200 {"balance":%d}`, balance) }

func TestAlone(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	r := start(t, store)
	r.expect("ann/deposits", "1", `{"amount": 100}`, ok(100))
	r.expect("ann/transfers", "2", `{"amount": 70, "to": "bob"}`, ok(30))
	r.expect("ann/transfers", "", `{"amount": 70, "to": "bob"}`, "422 refused: insufficient funds")
	r.expect("ann/transfers", "", `{"amount": -5, "to": "bob"}`, "422")
	r.expect("ann/transfers", "", `{"amount": `, "400")
	r.expect("ann/orders", "", `{"amount": 15, "to": "cy", "seconds": 1}`, ok(30))
	r.kill()

	r = start(t, store)
	r.expect("ann/transfers", "2", `{"amount": 70, "to": "bob"}`, ok(30))
	r.await("cy", 30)
	r.await("bob", 70)
	r.await("ann", 0)
}

func TestThreeReplicas(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	routes := []string{testkit.FreeAddress(t), testkit.FreeAddress(t), testkit.FreeAddress(t)}
	var replicas []*replica
	for _, own := range routes {
		replicas = append(replicas, start(t, t.TempDir(), "TROUPE_CLUSTER_LISTEN="+own, "TROUPE_ROUTES="+strings.Join(routes, ","), "NATS_TOKEN=secret"))
	}
	for _, r := range replicas {
		r.expect("ann", "", "", ok(0))
	}
	for i := range 12 {
		if i == 6 {
			replicas[2].kill()
		}
		replicas[i%2].expect(fmt.Sprint(i, "/deposits"), "1", `{"amount": 10}`, ok(10))
		replicas[1-i%2].expect(fmt.Sprint(i, "/transfers"), "2", `{"amount": 7, "to": "ann"}`, ok(3))
	}
	replicas[0].await("ann", 12*7)
}
