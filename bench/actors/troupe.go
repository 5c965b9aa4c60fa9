package main

import (
	"context"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/natsbus"
)

// patience is the time limit on a case's calls.
const patience = 5 * time.Minute

// Amount is the message, like Proto.Actor's a struct of one number.
type Amount struct{ Value int64 }

// Counter is the actor.
type Counter struct{ total int64 }

func newCounter(context.Context) (*Counter, error) { return &Counter{}, nil }

// Add adds to the total.
func (c *Counter) Add(_ context.Context, a Amount) error {
	c.total += a.Value
	return nil
}

// Total returns the total.
func (c *Counter) Total(context.Context, Amount) (Amount, error) { return Amount{c.total}, nil }

type troupeSide struct{ node *embedded.Node }

func (s *troupeSide) start(cfg embedded.Config) (err error) {
	if s.node == nil {
		s.node, err = embedded.Start(context.Background(), cfg)
	}
	return err
}

func (s *troupeSide) Close() error {
	if s.node == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return s.node.Close(ctx)
}

func (s *troupeSide) spawn() (counter, error) {
	ref, err := s.spawnRef()
	return newTroupeCounter(ref, nil), err
}

func (s *troupeSide) spawnRef() (actor.Ref[*Counter], error) {
	if err := s.start(embedded.Config{}); err != nil {
		return actor.Ref[*Counter]{}, err
	}
	return actor.Spawn(context.Background(), s.node.System(), newCounter)
}

func (s *troupeSide) spawnIdle(n int) (stop func() error, err error) {
	refs := make([]actor.Ref[*Counter], n)
	for i := range refs {
		if refs[i], err = s.spawnRef(); err != nil {
			return nil, err
		}
	}
	return func() error {
		ctx := context.Background()
		for _, ref := range refs {
			if err := errors.Join(ref.Stop(ctx), ref.Wait(ctx)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

func (s *troupeSide) listen(direct bool) (url string, err error) {
	if err := s.start(embedded.Config{Listen: "127.0.0.1:0", Bus: natsbus.Config{Direct: direct}}); err != nil {
		return "", err
	}
	return s.node.URL(), nil
}

func (s *troupeSide) host(url string, w way) (address string, err error) {
	if w.prepared {
		if err := actor.Prepare((*Counter).Add); err != nil {
			return "", err
		}
	}
	if url == "" {
		url, err = s.listen(w.direct)
	} else {
		err = s.start(embedded.Config{URL: url, Bus: natsbus.Config{Direct: w.direct}})
	}
	if err != nil {
		return "", err
	}
	ref, err := s.spawnRef()
	if err != nil {
		return "", err
	}
	data, err := ref.MarshalBinary()
	return url + " " + hex.EncodeToString(data), err
}

func (s *troupeSide) connect(address string, direct bool) (counter, error) {
	// A decoded Ref sends through the process's one system, so the local cases' has to go.
	if err := s.Close(); err != nil {
		return nil, err
	}
	s.node = nil
	url, text, _ := strings.Cut(address, " ")
	data, err := hex.DecodeString(text)
	if err != nil {
		return nil, err
	}
	client := &troupeSide{}
	if err := client.start(embedded.Config{URL: url, Bus: natsbus.Config{Direct: direct}}); err != nil {
		return nil, err
	}
	var ref actor.Ref[*Counter]
	err = ref.UnmarshalBinary(data)
	return newTroupeCounter(ref, client), err
}

type troupeCounter struct {
	ref    actor.Ref[*Counter]
	client *troupeSide // nil for a local one
	ctx    context.Context
	cancel context.CancelFunc
}

// newTroupeCounter gives its calls a deadline, as a service's would have from the request they serve.
func newTroupeCounter(ref actor.Ref[*Counter], client *troupeSide) *troupeCounter {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	return &troupeCounter{ref, client, ctx, cancel}
}

func (c *troupeCounter) tell(times int) error {
	for range times {
		if err := actor.Tell(c.ctx, c.ref, (*Counter).Add, Amount{1}); err != nil {
			return err
		}
	}
	return nil
}

func (c *troupeCounter) ask() (int64, error) {
	total, err := actor.Ask(c.ctx, c.ref, (*Counter).Total, Amount{})
	return total.Value, err
}

func (c *troupeCounter) Close() error {
	c.cancel()
	return c.client.Close()
}
