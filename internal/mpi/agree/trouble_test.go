package agree

import (
	"errors"
	"fmt"
	"testing"
)

func TestTheArbitersErrorMatchesInEveryProcess(t *testing.T) {
	errDown := errors.New("down")
	cfg := Config{Key: "key", Processes: processes(2), Ranks: 2}
	chair := New(cfg)
	cfg.Self = 1
	other := New(cfg)
	chair.Vote(Ballot{})
	other.Vote(Ballot{})
	if err := chair.Receive(1, other.Advance().Sends[0].Data); err != nil || chair.Advance().Query == nil {
		t.Fatalf("the chair asks nothing: %v", err)
	}
	chair.Fail(fmt.Errorf("decide: %w", errDown))
	if err := other.Receive(0, chair.Advance().Sends[0].Data); err != nil {
		t.Fatal(err)
	}
	if got := other.Advance().Trouble; !errors.Is(got, errDown) {
		t.Errorf("got %v", got)
	}
}
