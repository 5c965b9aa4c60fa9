//go:build unix

package soak

import (
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
)

// The servers have a process of their own, so that their caches cannot hide a leak in the nodes.

const serversVariable = "SOAK_SERVERS"

// A report is the answer of the servers' process to a question, which is whether to measure the heap.
type report struct {
	URLs                                         []string
	CPU                                          time.Duration
	Heap, Goroutines, Subscriptions, Connections int
}

// TestServers is the servers' process. It answers questions until its input ends.
func TestServers(t *testing.T) {
	n, err := strconv.Atoi(os.Getenv(serversVariable))
	if err != nil {
		t.Skip("only TestSoak runs this")
	}
	var all []*server.Server
	if n == 1 {
		all = append(all, natstest.Server(t, natstest.JetStream(t)))
	} else {
		all = natstest.Cluster(t, n, natstest.JetStream(t))
	}
	questions, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for heap := false; questions.Decode(&heap) == nil; {
		r := report{CPU: ownCPU(), Goroutines: runtime.NumGoroutine()}
		if heap {
			r.Heap = liveHeap()
		}
		for _, s := range all {
			r.URLs = append(r.URLs, s.ClientURL())
			r.Subscriptions += int(s.NumSubscriptions())
			r.Connections += s.NumClients()
		}
		check(t, answers.Encode(r))
	}
}

// servers is the test's end of that process.
type servers struct {
	t         *testing.T
	questions *json.Encoder
	answers   *json.Decoder
	urls      []string
	dialled   atomic.Int64
}

func startServers(t *testing.T) *servers {
	cmd := exec.Command(os.Args[0], "-test.run=^TestServers$")
	cmd.Env = append(os.Environ(), serversVariable+"="+strconv.Itoa(*size))
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		check(t, in.Close())
		check(t, cmd.Wait())
	})
	s := &servers{t: t, questions: json.NewEncoder(in), answers: json.NewDecoder(out)}
	if s.urls = s.ask(false).URLs; t.Failed() {
		t.FailNow()
	}
	return s
}

func (s *servers) ask(heap bool) (r report) {
	err := s.questions.Encode(heap)
	if err == nil {
		err = s.answers.Decode(&r)
	}
	if err != nil {
		s.t.Errorf("the servers' process: %v", err)
	}
	return r
}

// connect connects to the servers in turn.
func (s *servers) connect() (*nats.Conn, error) {
	return nats.Connect(s.urls[int(s.dialled.Add(1))%len(s.urls)], nats.Timeout(patience), nats.MaxReconnects(-1))
}

// cpu returns the time that the nodes and the servers have used.
func (s *soak) cpu() time.Duration { return ownCPU() + s.servers.ask(false).CPU }

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
