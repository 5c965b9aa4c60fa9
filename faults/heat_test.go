//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// In these, samples/heat runs on three hosts with a folder each. It must end with the bytes of an undisturbed run.

// heatFolder has the programs, which all rounds share. TestMain removes it.
var heatFolder string

var buildHeat = sync.OnceValue(func() (err error) {
	if heatFolder, err = os.MkdirTemp("", "heat"); err != nil {
		return err
	}
	if out, err := exec.Command("go", "build", "-o", heatFolder, "../cmd/troupe", "../samples/heat").CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w: %s", err, out)
	}
	return nil
})

const heatDeadAfter = 4 * time.Second

type heatRun struct {
	*round
	hosts        []*host
	ranks, steps int
	inSave       bool     // the run saves after each step, and the host is to be lost in a save
	command      []string // but for -checkpoint
	out          string
	want         []byte
}

// withLoss makes a scenario of a function that reports whether its run has lasted until the loss. If not, it
// tries a longer one.
func withLoss(try func(*heatRun) bool) func(*round) {
	return func(r *round) {
		for scale := 1; !try(newHeatRun(r, scale)); scale *= 4 {
			r.Log("the run was over before the loss")
			r = newRound(r.T, r.Uint64())
		}
	}
}

func newHeatRun(r *round, scale int) *heatRun {
	if err := buildHeat(); err != nil {
		r.Fatal(err)
	}
	h := &heatRun{round: r, hosts: []*host{r.addHost("a"), r.addHost("b"), r.addHost("c")}, ranks: 3 + r.IntN(6), steps: 200 * scale, out: filepath.Join(r.dir, "heat.npy")}
	every := "20ms"
	if h.inSave = r.IntN(2) == 0; h.inSave {
		h.steps, every = 24*scale, "0s"
	}
	h.command = []string{filepath.Join(heatFolder, "heat"), "-size", fmt.Sprint(50 + r.IntN(300)), "-steps", fmt.Sprint(h.steps), "-out", h.out}
	succeed(h.hosts[0].start("undisturbed", nil, append(h.command, "-ranks", "1")...))
	h.want = h.takeResult()
	h.command = slices.Clip(append(h.command, "-every", every))
	return h
}

func (h *heatRun) takeResult() []byte {
	data, err := os.ReadFile(h.out)
	if err == nil {
		err = os.Remove(h.out)
	}
	if err != nil {
		h.Fatal(err)
	}
	return data
}

func (h *heatRun) disk(of *host) string { return filepath.Join(h.dir, "disk-"+of.address) }

// isSaving reports whether the host has an unfinished checkpoint, or has yet to remove an old one.
func (h *heatRun) isSaving(of *host) bool {
	begun, _ := filepath.Glob(filepath.Join(h.disk(of), "checkpoint-0*")) // the patterns are well-formed
	complete, _ := filepath.Glob(filepath.Join(h.disk(of), "*", "complete"))
	return len(begun) != len(complete) || len(begun) > 2
}

// lastNumber returns the last number that follows the words in a process's output, or 0.
func lastNumber(output, words string) (n int) {
	for _, m := range regexp.MustCompile(words+`(\d+)`).FindAllStringSubmatch(output, -1) {
		n, _ = strconv.Atoi(m[1]) // it is digits
	}
	return n
}

// follow is until for a run that may take any time, as long as it reports progress.
func follow(p *process, what string, ok func() bool) {
	for done := false; !done; {
		before := len(p.output())
		p.until(what, func() bool {
			done = ok()
			return done || len(p.output()) > before
		})
	}
}

// loseHost waits for a random moment in the first half of the run, as the reporter shows it. Then the host
// falls silent, its process ends and its disk is gone. It returns the last step that was surely saved,
// which is the very last if the run was over too soon.
func (h *heatRun) loseHost(reporter *process, victim *host, signal func(syscall.Signal)) (saved int) {
	step := h.IntN(h.steps/2) - h.steps/20
	follow(reporter, "the moment", func() bool {
		saved = lastNumber(reporter.output(), "saved step ")
		return saved >= step && strings.Contains(reporter.output(), "no checkpoint to load")
	})
	time.Sleep(h.between(0, 5*time.Millisecond))
	follow(reporter, "a save", func() bool {
		signal(syscall.SIGSTOP)
		if saved = lastNumber(reporter.output(), "saved step "); saved < h.steps && h.inSave && !h.isSaving(victim) {
			signal(syscall.SIGCONT)
			return false
		}
		return true
	})
	if saved == h.steps {
		signal(syscall.SIGCONT)
		return saved
	}
	h.partition(victim)
	signal(syscall.SIGKILL)
	h.Logf("%s is lost after step %d; in a save: %t", victim.name, saved, h.isSaving(victim))
	if err := os.RemoveAll(h.disk(victim)); err != nil {
		h.Fatal(err)
	}
	return saved
}

func (h *heatRun) expectResult(output string, saved int) {
	if resumed := lastNumber(output, "resuming at step "); resumed < saved {
		h.Errorf("step %d was saved, and the job resumed at step %d", saved, resumed)
	}
	if !bytes.Equal(h.takeResult(), h.want) {
		h.Error("the result differs from that of an undisturbed run")
	}
}

func recoverHeat(h *heatRun) bool {
	r := h.round
	r.startCluster(0)
	var nodes []*process
	for i, host := range h.hosts {
		env := append(r.natsEnv(i, heatDeadAfter), "TROUPE_JOB=heat", "TROUPE_NODES=3", fmt.Sprint("TROUPE_NODE=", i), fmt.Sprint("TROUPE_RANKS=", h.ranks))
		nodes = append(nodes, host.start(host.name, env, append(h.command, "-checkpoint", h.disk(host))...))
	}
	lost := r.IntN(len(nodes))
	saved := h.loseHost(nodes[0], nodes[lost].host, nodes[lost].signal)
	if saved == h.steps {
		return false
	}
	nodes = slices.Delete(nodes, lost, lost+1)
	follow(nodes[0], "the exit", nodes[0].over)
	succeed(nodes...)
	if ranks := lastNumber(nodes[0].output(), " ranks "); ranks < 2 || ranks >= h.ranks {
		r.Errorf("%d of %d ranks have finished", ranks, h.ranks)
	}
	h.expectResult(nodes[0].output(), saved)
	return true
}

// launch starts the run through ssh. Each node says which process it is, and uses the disk of its host.
func (h *heatRun) launch(ssh string, flags ...string) *process {
	const script = `host=$(echo $SSH_CONNECTION | cut -d' ' -f3); echo "$host runs $$"; exec "$@" -checkpoint "$HOME/disk-$host" -survive=false`
	return h.addHost("desk").start("launcher", []string{"TROUPE_DEAD_AFTER=" + heatDeadAfter.String()}, slices.Concat(
		[]string{filepath.Join(heatFolder, "troupe"), "run", "-ssh", "ssh -o ConnectTimeout=10 -F " + ssh, "-hosts", "a,b,c"},
		[]string{"-ranks", fmt.Sprint(h.ranks), fmt.Sprint("-direct=", h.direct)}, flags, []string{"sh", "-c", script, "sh"}, h.command)...)
}

func restartHeat(h *heatRun) bool {
	r := h.round
	launcher, victim := h.launch(r.startSSH(h.hosts), "-restarts", "1"), h.hosts[r.IntN(len(h.hosts))]
	pid := func() int { return lastNumber(launcher.output(), regexp.QuoteMeta(victim.address+" runs ")) }
	launcher.until("the victim's start", func() bool { return pid() > 0 })
	node, _ := os.FindProcess(pid()) // it fails only on Windows
	saved := h.loseHost(launcher, victim, func(s syscall.Signal) { _ = node.Signal(s) })
	if saved == h.steps {
		return false
	}
	follow(launcher, "the exit", launcher.over)
	succeed(launcher)
	if out := launcher.output(); strings.Count(out, " runs ") != 5 || !strings.Contains(out, fmt.Sprintf(" ranks %d hottest", h.ranks)) {
		r.Errorf("want a second attempt on two hosts, with %d ranks", h.ranks)
	}
	h.expectResult(launcher.output(), saved)
	return true
}

func TestHeatSavesOnTheLaunchersSignals(t *testing.T) {
	h := newHeatRun(newRound(t, *seed), 1)
	command, ssh := h.command, h.startSSH(h.hosts)
	h.command = append(command, "-steps", "1000000000", "-every", "1h")
	launcher := h.launch(ssh, "-grace", "1m")
	launcher.until("the start", func() bool { return strings.Contains(launcher.output(), "no checkpoint to load") })
	launcher.signal(syscall.SIGUSR1)
	launcher.until("a save", func() bool { return strings.Contains(launcher.output(), "saved step") })
	if launcher.signal(syscall.SIGTERM); launcher.wait() == nil || !strings.Contains(launcher.output(), "stopped by a signal") {
		t.Fatal("want a last save, and a failure")
	}

	saved := lastNumber(launcher.output(), "saved step ")
	h.command = append(command, "-steps", fmt.Sprint(saved+5))
	succeed(h.hosts[0].start("undisturbed", nil, append(h.command, "-ranks", "1")...))
	h.want, launcher = h.takeResult(), h.launch(ssh)
	succeed(launcher)
	h.expectResult(launcher.output(), saved)
}
