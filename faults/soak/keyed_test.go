//go:build unix

package soak

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actor"
)

const bankAccounts = 12

type bank = actor.Keyed[*account]

// An account's Paid comes from the account before it, half by a post and half by a reminder's post.
type account struct{ Paid int }

func (a *account) Pay(ctx context.Context, to string) error {
	return errors.Join(a.Post(ctx, to), actor.Remind(ctx, fmt.Sprint(time.Now().UnixNano()), time.Now().Add(*deadAfter/8), (*account).Post, to))
}

func (a *account) Post(ctx context.Context, to string) error {
	return actor.Post(ctx, actor.KeyedOf[*account](ctx).Key(to), (*account).Credit, 1)
}

func (a *account) Credit(_ context.Context, n int) error { a.Paid += n; return nil }

func (a *account) Read(context.Context, none) (int, error) { return a.Paid, nil }

func openBank(ctx context.Context, n *node) (*bank, error) {
	return actor.SpawnKeyed(ctx, n.System, poolSize, func(context.Context, string) (*account, error) { return new(account), nil },
		actor.Name("accounts"), actor.Durable(), actor.Idle(*deadAfter/16))
}

// transfers has each account pay the next while a host comes and leaves, and again while one crashes.
func (s *soak) transfers(ctx context.Context) error {
	visitor, err := s.arrive(ctx, "teller")
	if err != nil {
		return err
	}
	err = s.payAmid(ctx, visitor, visitor.leave)
	return errors.Join(err, s.withVictim(ctx, func(victim *node) error {
		return s.payAmid(ctx, victim, func(context.Context) error { victim.crash(); return nil })
	}))
}

func (s *soak) payAmid(ctx context.Context, host *node, end task) error {
	pay := func(ctx context.Context) error {
		s.paid += 2
		return each(ctx, bankAccounts, func(ctx context.Context, i int) error {
			from := s.accounts[i%len(s.accounts)].Key(fmt.Sprint(i))
			return actor.Do(actor.Once(ctx, fmt.Sprint(s.paid)), from, (*account).Pay, fmt.Sprint((i+1)%bankAccounts))
		})
	}
	set, err := openBank(ctx, host)
	if err == nil {
		err = errors.Join(set.WaitHosts(ctx, len(s.residents)+1), pay(ctx))
	}
	if err := errors.Join(err, together(ctx, pay, end)); err != nil {
		return err
	}
	return each(ctx, bankAccounts, func(ctx context.Context, i int) error {
		for ; ; time.Sleep(*deadAfter / 8) {
			paid, err := actor.Ask(ctx, s.accounts[0].Key(fmt.Sprint(i)), (*account).Read, none{})
			if ctx.Err() != nil || paid >= s.paid || err != nil && !errors.Is(err, actor.ErrOutcomeUnknown) {
				return expect("what an account was paid", paid, s.paid, err)
			}
		}
	})
}

// briefSet is the whole life of a set that is not durable.
func (s *soak) briefSet(ctx context.Context) error {
	name, turn := s.name("set"), int(s.rounds.Load())
	host, caller := s.residents[turn%len(s.residents)], (turn+1)%len(s.residents)
	hosted, err := actor.SpawnKeyed(ctx, host.System, 2, func(ctx context.Context, _ string) (*counter, error) { return newCounter(ctx) }, actor.Name(name))
	if err != nil {
		return err
	}
	set, err := actor.LookupKeyed[*counter](ctx, s.residents[caller].System, name)
	if err != nil {
		return err
	}
	err = each(ctx, poolSize, func(ctx context.Context, i int) error {
		if err := actor.Tell(ctx, set.Key(fmt.Sprint(i)), (*counter).Add, i); err != nil {
			return err
		}
		count, err := actor.Ask(ctx, set.Key(fmt.Sprint(i)), (*counter).Count, none{})
		return expect("a key's count", count, i, err)
	})
	return errors.Join(err, hosted.Stop(ctx))
}
