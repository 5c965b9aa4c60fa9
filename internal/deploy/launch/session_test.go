//go:build unix

package launch

import (
	"bufio"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/deploy/hostfile"
)

func TestSlowLoginIsNamedAndCanBeInterrupted(t *testing.T) {
	defer func(usual time.Duration) { slowLogin = usual }(slowLogin)
	slowLogin = time.Millisecond
	said, stderr := io.Pipe()
	signals, ended := make(chan os.Signal, 1), make(chan error)
	job := Job{
		Command: []string{"true"}, Nodes: []Node{{Host: hostfile.Host{Name: "alpha"}}},
		Carrier: SSH{Command: []string{"sh", "-c", "exec sleep 60"}},
		Grace:   time.Hour, Stdout: io.Discard, Stderr: stderr, Signals: signals,
	}
	go func() {
		err := job.Run()
		stderr.Close()
		ended <- err
	}()
	if line, _ := bufio.NewReader(said).ReadString('\n'); line != "troupe: still waiting for sh to start a shell on alpha\n" {
		t.Errorf("the launcher said %q", line)
	}
	signals <- syscall.SIGINT
	if err := <-ended; status(err) != 130 {
		t.Errorf("got %v, want the interruption", err)
	}
}
