package agree

import (
	"errors"
	"fmt"
	"testing"
)

func TestTheArbitersErrorMatchesInEveryProcess(t *testing.T) {
	errDown := errors.New("down")
	cfg := Config{Key: "key", Processes: processes(2), Ranks: 2}
	coordinator := New(cfg)
	cfg.Self = 1
	other := New(cfg)
	coordinator.Vote(Ballot{})
	other.Vote(Ballot{})
	if err := coordinator.Receive(1, other.Advance().Sends[0].Data); err != nil || coordinator.Advance().Query == nil {
		t.Fatalf("the coordinator asks nothing: %v", err)
	}
	coordinator.Fail(fmt.Errorf("decide: %w", errDown))
	if err := other.Receive(0, coordinator.Advance().Sends[0].Data); err != nil {
		t.Fatal(err)
	}
	if got := other.Advance().Trouble; !errors.Is(got, errDown) {
		t.Errorf("got %v", got)
	}
}
