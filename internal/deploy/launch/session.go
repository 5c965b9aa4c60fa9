package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// loginFailed is the status by which ssh reports its own failures, and the launcher any carrier's.
	loginFailed = 255

	// From ten logins under way, sshd drops some. A jump host sees those to all hosts, but a limit that
	// it never passes would make large jobs slow to start, so a login that is dropped is repeated.
	maxHostLogins = 8
	maxLogins     = 32
	maxTries      = 12

	// probeTimeout is how long a host gets to show that it can be reached. It is more than ssh's own limit.
	probeTimeout = 30 * time.Second
)

// slowLogin is when the user is told of a login that is under way. Only a test changes it.
var slowLogin = 15 * time.Second

// A session is one carrier whose shell is running.
type session struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *pipe
	keep   func() bool // keeps the session when the job is stopping, which otherwise ends it

	group                     int    // the shell's process group
	system, machine, hostname string // as uname has them
	caller                    string // the launcher's address, or ""
}

// login starts a shell on the node's host. Each try has a time limit, unless that is 0.
func (r *run) login(node int, limit time.Duration) (*session, error) {
	for try := 1; ; try++ {
		s, again, err := r.loginOnce(node, limit)
		if !again || try == maxTries {
			return s, err
		}
		if try == 1 {
			r.out.say("the login to %s was dropped, as by a busy sshd; trying again", r.Nodes[node].Host.Name)
		}
		longest := min(100*time.Millisecond<<try, 2*time.Second)
		select {
		case <-time.After(longest/2 + rand.N(longest/2)):
		case <-r.stopping.Done():
			return nil, r.stopping.Err()
		}
	}
}

func (r *run) loginOnce(node int, limit time.Duration) (s *session, again bool, err error) {
	host := r.Nodes[node].Host
	for _, turns := range []chan struct{}{r.hosts[host.Name].logins, r.logins} {
		turns <- struct{}{}
		defer func() { <-turns }()
	}
	s = &session{cmd: r.Carrier.command(host)}
	if s.stdin, err = s.cmd.StdinPipe(); err != nil {
		return nil, false, cannotStart(r.name(node), err)
	}
	var stderr *pipe
	if s.stdout, stderr, err = r.start(s.cmd, r.procs.startCarrier); errors.Is(err, errStopping) {
		return nil, false, err
	} else if err != nil {
		return nil, false, cannotStart(r.name(node), err)
	}
	var complaint lastText
	complained := r.out.relay(r.stream(node, r.out.stderr), stderr, &complaint)
	s.keep = context.AfterFunc(r.stopping, s.abort)
	if limit > 0 {
		defer time.AfterFunc(limit, s.abort).Stop()
	}

	defer time.AfterFunc(slowLogin, func() { r.out.say("still waiting for %s to start a shell on %s", r.Carrier.Program(), host.Name) }).Stop()
	answer, err := s.call(loginScript(r.Carrier, r.Grace), nil)
	if err == nil {
		fields := append(strings.Split(answer, " "), "", "", "", "")
		s.system, s.machine, s.hostname, s.caller = fields[1], fields[2], fields[3], fields[4]
		if s.group, err = parseID(fields[0]); err != nil {
			s.dismiss()
			return nil, false, cannotStart(r.name(node), err)
		}
		return s, false, nil
	}
	err = s.close()
	select {
	case <-complained:
	case <-time.After(lingerTime): // a child of the carrier's has the pipe
	}
	reason := fmt.Sprintf("cannot start %s: %s", r.name(node), r.Carrier.failed(host, err))
	return nil, r.stopping.Err() == nil && r.Carrier.turnedAway(complaint.String()), notStarted{&ExitError{loginFailed, reason}}
}

// reachable reports whether a login to the node's host succeeds.
func (r *run) reachable(node int) bool {
	s, err := r.login(node, probeTimeout)
	if err == nil {
		s.dismiss()
	}
	return err == nil
}

// call sends a line, and then any data, and returns the shell's answer.
func (s *session) call(line string, data io.Reader) (string, error) {
	go func() { // if the carrier has gone, its output ends too
		if _, err := io.WriteString(s.stdin, line+"\n"); err == nil && data != nil {
			if _, err := io.Copy(s.stdin, data); err != nil {
				_ = s.stdin.Close()
			}
		}
	}()
	for {
		line, err := s.stdout.readLine()
		if err != nil {
			return "", err
		}
		if _, answer, ok := strings.Cut(line, ready); ok {
			return strings.TrimSpace(answer), nil
		}
	}
}

// abort makes the carrier end. On SIGTERM, srun first ends its step.
func (s *session) abort() {
	_ = s.stdin.Close()
	if s.cmd.Process.Signal(syscall.SIGTERM) != nil {
		_ = s.cmd.Process.Kill() // Windows has no other
	}
}

// dismiss ends a shell that has nothing left to do.
func (s *session) dismiss() {
	_, _ = io.WriteString(s.stdin, "exit 0\n")
	timer := time.AfterFunc(carrierExit, s.abort)
	defer timer.Stop()
	_ = s.close() // its status says nothing about the node
}

// close ends the shell's input, and returns how the carrier has exited.
func (s *session) close() error {
	_ = s.stdin.Close()
	defer s.keep()
	defer s.stdout.Close()
	return s.cmd.Wait()
}

// lastText keeps the end of what is written to it.
type lastText struct {
	mu   sync.Mutex
	text []byte
}

func (l *lastText) Write(data []byte) (int, error) {
	const size = 2 << 10
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text[max(0, len(l.text)-size):], data[max(0, len(data)-size):]...)
	return len(data), nil
}

func (l *lastText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}
