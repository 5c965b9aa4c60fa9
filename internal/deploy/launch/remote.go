package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

const (
	// sshFailed is the status by which ssh reports its own failures.
	sshFailed = 255
	// maxLogins is how many logins to one host are under way at once. From ten on, sshd drops some.
	maxLogins = 8
)

// runRemote runs a node through ssh, and returns when nothing of it is left on its host.
func (r *run) runRemote(node int) error {
	name := fmt.Sprintf("node %d on %s", node, r.Nodes[node].Host.Name)
	dir, err := os.Getwd()
	if err != nil {
		return cannotStart(name, err)
	}
	input := node == 0 && r.Stdin != nil && !isNull(r.Stdin)
	s, err := r.login(name, node, nodeScript(r.Nodes[node], dir, r.Command, input))
	if err != nil {
		return err
	}
	lifeline := s
	if input {
		pid, host, _ := strings.Cut(s.ready, " ")
		if lifeline, err = r.login(name, node, tetherScript(pid, host)); err != nil {
			s.hangUp()
			return err
		}
		defer func() {
			_, _ = io.WriteString(lifeline.stdin, "\n") // the node is gone, so its id is not to be used
			lifeline.hangUp()
		}()
		_, _ = io.WriteString(s.stdin, "\n") // if ssh has gone, Wait says so
		go feed(s.stdin, r.Stdin)
	}
	defer context.AfterFunc(r.stopping, func() { _ = lifeline.stdin.Close() })()

	err = exitError(name, s.cmd.Wait())
	if exit := (*ExitError)(nil); errors.As(err, &exit) {
		switch status := exit.Status; {
		case status == sshFailed:
			exit.Reason += ", or ssh lost its connection"
		case status == 126 || status == 127:
			exit.Reason += ": the program must be at the same path on every host"
			return notStarted{err}
		case isSignal(status) && s.cmd.ProcessState.Exited():
			exit.Reason += fmt.Sprintf(", as after signal %d", status-128)
		}
	}
	return err
}

// A session is one ssh client whose script is running.
type session struct {
	cmd   *exec.Cmd
	stdin io.WriteCloser
	ready string // what followed the word on the script's ready line
}

func (s *session) hangUp() {
	_ = s.stdin.Close()
	_ = s.cmd.Wait() // its status says nothing about the node
}

// login runs script on the node's host, and returns when it has said that it is ready.
func (r *run) login(name string, node int, script string) (*session, error) {
	turns := r.logins[r.Nodes[node].Host.Name]
	turns <- struct{}{}
	defer func() { <-turns }()

	s := &session{cmd: exec.Command(r.SSH[0], r.sshArguments(node)...)}
	var err error
	if s.stdin, err = s.cmd.StdinPipe(); err != nil {
		return nil, cannotStart(name, err)
	}
	stdout, err := r.start(s.cmd, node, r.procs.startCarrier)
	if err != nil {
		return nil, cannotStart(name, err)
	}
	defer r.out.relay(r.Stdout, stdout, r.tag(node))
	defer context.AfterFunc(r.stopping, func() { _ = s.cmd.Process.Kill() })()

	go func() { _, _ = io.WriteString(s.stdin, script) }() // if ssh has gone, its output ends too
	for {
		line, err := stdout.readLine()
		if err != nil {
			_ = s.stdin.Close()
			reason := fmt.Sprintf("cannot start %s: ssh failed (%v); check that \"ssh %s true\" works without asking anything",
				name, s.cmd.Wait(), r.Nodes[node].Host.Name)
			return nil, notStarted{&ExitError{sshFailed, reason}}
		}
		if _, rest, ok := strings.Cut(line, ready); ok {
			s.ready = strings.TrimSpace(rest)
			return s, nil
		}
	}
}

func (r *run) sshArguments(node int) []string {
	// ssh takes the first value of an option, so the user's come first. It cannot ask for a password
	// from outside the terminal's foreground group, and a terminal on the host would alter the bytes.
	args := slices.Concat(r.SSH[1:], []string{"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=15"})
	host := r.Nodes[node].Host
	if host.User != "" {
		args = append(args, "-l", host.User)
	}
	if host.Port != 0 {
		args = append(args, "-p", strconv.Itoa(host.Port))
	}
	return append(args, host.Name, bootstrap)
}

func isNull(f *os.File) bool {
	info, err := f.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(info, null)
}
