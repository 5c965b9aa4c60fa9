package bubble_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/rt/bubble"
)

func TestInsideAndOutside(t *testing.T) {
	if bubble.Inside() {
		t.Error("the test is taken to be in a bubble")
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(365 * 24 * time.Hour)
		escaped := false
		bubble.Outside(func() { escaped = !bubble.Inside() })
		if !bubble.Inside() || !escaped {
			t.Errorf("inside: %v, escaped: %v", bubble.Inside(), escaped)
		}
	})
}
