package launch

import "syscall"

// dieWithParent covers a member that leaves the group, and a guard that is killed with the launcher.
// The signal follows the thread that started the member; the launcher locks none, so none ends early.
func dieWithParent(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }
