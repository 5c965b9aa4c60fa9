package actor

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
)

// If a repeat seemed younger than it is, an actor that has forgotten its id would run it again.
func TestARepeatIsAsOldAsItsFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := keyHeader{key: "k", once: "id", first: time.Now()}
		time.Sleep(time.Minute) // in the route
		data := sent.append(nil)
		time.Sleep(time.Minute) // on the link
		in := wire.Read(data)
		if got := readKeyHeader(&in); in.Err() != nil || got.once != "id" || !got.first.Equal(sent.first) {
			t.Errorf("got %+v, %v; want %+v", got, in.Err(), sent)
		}
	})
}
