package comm

import (
	"context"
	"testing"

	"github.com/troupe/troupe/internal/rt/callsite"
)

func TestOnlyARanksOwnGoroutineHasTheBodyFunc(t *testing.T) {
	inBody := func() bool {
		_, found := callsite.Here(bodyFunc)
		return found
	}
	err := newTestNode(t).Run(t.Context(), Spec{Name: "job", Size: 1}, func(context.Context, *Comm) error {
		child := make(chan bool)
		go func() { child <- inBody() }()
		if own, other := inBody(), <-child; !own || other {
			t.Errorf("%q is in the rank's stack: %t; in its child's: %t", bodyFunc, own, other)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
