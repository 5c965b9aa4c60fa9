package method

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Names lists the message handlers of typ, sorted.
func Names(typ reflect.Type) []string { return slices.Sorted(maps.Keys(tableOf(typ).methods)) }

// NameOf names the message handler of which f is the method expression. Its receiver is the actor's
// type, what that points to, an interface that it satisfies, or a type that satisfies it.
func NameOf(actor reflect.Type, f any) (string, error) {
	v := reflect.ValueOf(f)
	if v.Kind() != reflect.Func || v.Type().NumIn() == 0 {
		return "", fmt.Errorf("%w: got a %T: name an exported method, as in (%v).Method", ErrNotMethod, f, actor)
	}
	receiver := v.Type().In(0)
	if !actor.AssignableTo(receiver) && !receiver.AssignableTo(actor) && reflect.PointerTo(receiver) != actor {
		receiver = actor // and the error names the func
	}
	name, err := nameOf(receiver, v.Pointer())
	if err == nil {
		_, err = Lookup(receiver, name)
	}
	return name, err
}
