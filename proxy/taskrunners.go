package proxy

import "time"

// runnerIdleTime is how long a goroutine waits for another task before it ends.
const runnerIdleTime = time.Second

// taskRunners gives tasks to goroutines that have run others. A new one would have to
// grow its stack, which costs a short task a tenth of its time.
type taskRunners chan func()

func (idle taskRunners) start(task func()) {
	select {
	case idle <- task:
	default:
		go idle.serve(task)
	}
}

func (idle taskRunners) serve(first func()) {
	first()
	rest := time.NewTicker(runnerIdleTime)
	defer rest.Stop()
	for worked := true; ; {
		select {
		case task := <-idle:
			task()
			worked = true
		case <-rest.C:
			if !worked {
				return
			}
			worked = false
		}
	}
}
