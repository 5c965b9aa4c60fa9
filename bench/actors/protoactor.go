package main

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// protoCounter adds a number that is not zero, and answers a zero with the total.
type protoCounter struct {
	total   int64
	started *sync.WaitGroup
}

func (c *protoCounter) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		c.started.Done()
	case *wrapperspb.Int64Value:
		if c.total += m.Value; m.Value == 0 {
			ctx.Respond(wrapperspb.Int64(c.total))
		}
	}
}

type protoSide struct {
	system  *actor.ActorSystem
	props   *actor.Props
	started sync.WaitGroup
	listen  func()
}

func newProtoSide() *protoSide {
	s := &protoSide{system: actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))}
	s.props = actor.PropsFromProducer(func() actor.Actor { return &protoCounter{started: &s.started} })
	s.listen = sync.OnceFunc(func() { remote.NewRemote(s.system, remote.Configure("127.0.0.1", 0)).Start() })
	return s
}

func (s *protoSide) spawnPID() *actor.PID {
	s.started.Add(1)
	return s.system.Root.Spawn(s.props)
}

func (s *protoSide) spawn() (counter, error) { return protoRef{s.system.Root, s.spawnPID()}, nil }

// spawnIdle waits for the actors only at the end, as Proto.Actor's Spawn does not.
func (s *protoSide) spawnIdle(n int) (stop func() error, err error) {
	pids := make([]*actor.PID, n)
	for i := range pids {
		pids[i] = s.spawnPID()
	}
	s.started.Wait()
	return func() error {
		for _, pid := range pids {
			s.system.Root.Stop(pid)
		}
		return s.system.Root.StopFuture(s.spawnPID()).Wait()
	}, nil
}

func (s *protoSide) host(string, way) (address string, err error) {
	s.listen()
	pid := s.spawnPID()
	return pid.Address + " " + pid.Id, nil
}

func (s *protoSide) connect(address string, _ bool) (counter, error) {
	s.listen()
	host, id, _ := strings.Cut(address, " ")
	return protoRef{s.system.Root, actor.NewPID(host, id)}, nil
}

type protoRef struct {
	root *actor.RootContext
	pid  *actor.PID
}

// The messages are made once, which spares Proto.Actor the allocation that a real sender has.
var one, zero = wrapperspb.Int64(1), wrapperspb.Int64(0)

func (r protoRef) tell(times int) error {
	for range times {
		r.root.Send(r.pid, one)
	}
	return nil
}

func (r protoRef) ask() (int64, error) {
	reply, err := r.root.RequestFuture(r.pid, zero, patience).Result()
	if err != nil {
		return 0, err
	}
	total, ok := reply.(*wrapperspb.Int64Value)
	if !ok {
		return 0, fmt.Errorf("the reply is a %T", reply)
	}
	return total.Value, nil
}
