package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"
)

// name is what errors call a remote node.
func (r *run) name(node int) string {
	return fmt.Sprintf("node %d on %s", node, r.Nodes[node].Host.Name)
}

// runRemote runs a node through the carrier, and returns when nothing of it is left on its host.
func (r *run) runRemote(node int) error {
	s, err := r.login(node, 0)
	if err != nil {
		return err
	}
	p, err := r.program(node, s)
	control, mayRun := s, false
	if err == nil && r.hasInput(node) {
		if control, err = r.secondSession(node, s); err == nil {
			defer func() { endSecondSession(control, mayRun) }()
		}
	}
	// Once the node may be running, a stop must reach it as a signal, and wait for its end.
	if err == nil && (!s.keep() || control != s && !control.keep()) {
		err = errStopping
	}
	var pid int
	if err == nil {
		mayRun = true
		pid, err = r.startRemote(node, s, nodeScript(p, r.environ(node, s), control != s))
	}
	if err != nil {
		s.abort()
		_ = s.close() // err says more
		return cmp.Or(r.stopping.Err(), err)
	}
	defer r.procs.add(newRemote(control.stdin, pid))()
	r.out.relay(r.stream(node, r.out.stdout), s.stdout)
	if control != s {
		go feed(r.stopping, s.stdin, r.Stdin)
	}
	err = exitError(r.name(node), s.cmd.Wait())
	mayRun = !s.cmd.ProcessState.Exited() || status(err) == loginFailed
	return r.explain(err, s)
}

// startRemote returns the id of the node's process.
func (r *run) startRemote(node int, s *session, script string) (int, error) {
	answer, err := s.call(script, nil)
	if err != nil {
		if len(script) > 128<<10 { // the shell has printed the cause
			return 0, fmt.Errorf("%w; if the list of arguments is too long, %s", r.lostLogin(node), tooLong)
		}
		return 0, r.lostLogin(node)
	}
	pid, err := parseID(answer)
	if err != nil {
		return 0, cannotStart(r.name(node), err)
	}
	return pid, nil
}

// program returns what a node is to run, once its host has it.
func (r *run) program(node int, s *session) (program, error) {
	dir, err := os.Getwd()
	if err != nil {
		return program{}, cannotStart(r.name(node), err)
	}
	p := program{quote(dir), quoteAll(r.Command)}
	if r.Shipment != nil {
		return r.ship(node, s, p)
	}
	return p, nil
}

func (r *run) environ(node int, s *session) []string {
	n := r.Nodes[node]
	env := slices.Concat(r.Carrier.inherited(), n.Env)
	if n.Server == "" {
		return env
	}
	own, _ := os.Hostname() // for a carrier that does not say where it came from
	server := url.URL{Scheme: "nats", Host: net.JoinHostPort(cmp.Or(s.caller, own), n.Server)}
	return append(env, "NATS_URL="+server.String())
}

// secondSession returns a session that controls the node of one whose input is the program's.
func (r *run) secondSession(node int, first *session) (*session, error) {
	s, err := r.login(node, 0)
	if err != nil {
		return nil, err
	}
	if s.hostname != first.hostname { // where the group's id would be a stranger's
		s.dismiss()
		return nil, cannotStart(r.name(node), fmt.Errorf("two logins reached different hosts, %s and %s: name one of them", first.hostname, s.hostname))
	}
	if _, err := s.call(watchScript(first.group), nil); err != nil {
		_ = s.close() // it has ended
		return nil, r.lostLogin(node)
	}
	return s, nil
}

// endSecondSession lets it end the node only if that may be running still. Otherwise its id is not to be used.
func endSecondSession(s *session, mayRun bool) {
	if !mayRun {
		s.dismiss()
		return
	}
	defer time.AfterFunc(carrierExit, s.abort).Stop()
	_ = s.close() // its status says nothing about the node
}

func (r *run) lostLogin(node int) error {
	return notStarted{&ExitError{loginFailed, fmt.Sprintf("cannot start %s: %s ended early", r.name(node), r.Carrier.Program())}}
}

// explain adds what a status means when a shell and a carrier have passed it on.
func (r *run) explain(err error, s *session) error {
	exit, ok := errors.AsType[*ExitError](err)
	if !ok {
		return err
	}
	switch status := exit.Status; {
	case status == loginFailed:
		exit.Reason += ", or " + r.Carrier.Program() + " lost its connection"
	case (status == 126 || status == 127) && r.Shipment != nil:
		exit.Reason += ": if the copy cannot run there, build it with CGO_ENABLED=0 or check a script's #! line, and see that the host's cache folder allows programs"
		return notStarted{err}
	case status == 126 || status == 127:
		exit.Reason += ": the program must be at the same path on every host, unless -ship copies it"
		return notStarted{err}
	case isSignal(status) && s.cmd.ProcessState.Exited():
		exit.Reason += fmt.Sprintf(", as after signal %d", status-128)
	}
	return err
}

// A remote is a running node on another host. It is controlled by lines for the shell's function watch.
type remote struct{ control io.Writer }

func newRemote(control io.Writer, pid int) *remote {
	n := &remote{control}
	n.send(fmt.Sprint("node=", pid))
	return n
}

func (n *remote) send(line string) {
	_, _ = io.WriteString(n.control, line+"\n") // if the carrier has gone, its Wait says so
}

func (n *remote) signal(sig os.Signal) {
	name := "KILL"
	if sig != syscall.SIGKILL {
		name = signalName(sig)
	}
	n.send("kill -" + name + " $(targets)")
}

func (n *remote) notify(sig os.Signal) { n.send("kill -" + signalName(sig) + " $node") }
func (n *remote) pause()               { n.send("pause") }
func (n *remote) resume()              { n.send("") }
