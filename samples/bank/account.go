package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actor"
)

var errRefused = errors.New("refused")

// An Account is an actor, and its fields are what is stored.
type Account struct {
	Balance int64 `json:"balance"` // in cents
}

// A Payment is a deposit, a transfer or a standing order.
type Payment struct {
	Amount  int64     `json:"amount"`
	To      string    `json:"to"`
	Seconds int64     `json:"seconds"` // between the transfers of a standing order
	Due     time.Time `json:"-"`       // of the next
}

func (p Payment) check(payee string) error {
	if p.Amount < 1 || p.Amount > 1e9 || payee == "" || len(payee) > 256 {
		return fmt.Errorf("%w: give an amount of 1 to 1,000,000,000 cents, and a payee of 1 to 256 bytes", errRefused)
	}
	return nil
}

// Show changes nothing, and so writes nothing.
func (a *Account) Show(context.Context, Payment) (Account, error) { return *a, nil }

// Deposit adds money from outside the bank.
func (a *Account) Deposit(ctx context.Context, p Payment) (Account, error) {
	err := p.check("itself")
	if err == nil {
		err = a.Credit(ctx, p.Amount)
	}
	return *a, err
}

// Transfer needs no transaction: the debit and the post are stored together, and the post is handled once.
func (a *Account) Transfer(ctx context.Context, p Payment) (Account, error) {
	err := p.check(p.To)
	if err == nil && p.Amount > a.Balance {
		err = fmt.Errorf("%w: insufficient funds", errRefused)
	}
	if err == nil {
		err = actor.Post(ctx, actor.KeyedOf[*Account](ctx).Key(p.To), (*Account).Credit, p.Amount)
	}
	if err == nil {
		a.Balance -= p.Amount
	}
	return *a, err
}

// Credit is the other half of a transfer.
func (a *Account) Credit(_ context.Context, amount int64) error {
	a.Balance += amount
	return nil
}

// Order starts or replaces the standing order to a payee. An amount of 0 cancels it.
func (a *Account) Order(ctx context.Context, p Payment) (Account, error) {
	switch err := p.check(p.To); {
	case p.Amount == 0:
		return *a, actor.CancelReminder(ctx, p.To)
	case err != nil:
		return *a, err
	case p.Seconds < 1 || p.Seconds > 3660*86400:
		return *a, fmt.Errorf("%w: the period must be from 1 second to 10 years", errRefused)
	}
	p.Due = time.Now()
	return *a, remind(ctx, p)
}

// Pay makes one transfer of a standing order. If funds are short it is skipped, as a dead letter.
func (a *Account) Pay(ctx context.Context, p Payment) error {
	_, err := a.Transfer(ctx, p)
	return errors.Join(err, remind(ctx, p))
}

// remind counts from the last payment that was due, so that those missed in an outage are made up.
func remind(ctx context.Context, p Payment) error {
	p.Due = p.Due.Add(time.Duration(p.Seconds) * time.Second)
	return actor.Remind(ctx, p.To, p.Due, (*Account).Pay, p)
}
