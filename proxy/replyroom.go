package proxy

import "time"

// A read whose reply was dropped is sent again only once there is room for that reply.

const (
	// roomPatience is how long a read waits for room before it is fetched regardless, and
	// the clients that hold most have to make room for it. A worker does that for one
	// read in each forcedRoomInterval.
	roomPatience       = 2 * time.Second
	forcedRoomInterval = 100 * time.Millisecond
)

// roomState says how a batch stands to the room that its next reply needs.
type roomState uint8

const (
	roomUnasked roomState = iota
	// roomAwaited counts among the clients that wait, for whom idle ones are closed.
	roomAwaited
	// roomReserved is charged to the client until the reply begins to arrive.
	roomReserved
	// roomTaken means that it has begun, and that a lack of room will not drop it again.
	roomTaken
)

func (b *batch) setRoomState(state roomState) {
	r := &b.resend
	if state == r.roomState {
		return
	}
	account := func(sign int) {
		switch r.roomState {
		case roomAwaited:
			b.home.worker.proxy.queued.Add(int64(sign))
		case roomReserved:
			b.chargeArriving(sign * r.room)
		}
	}
	account(-1)
	r.roomState = state
	account(1)
}

// reserveRoom reports whether the batch has the room that it needs, or may go without.
func (b *batch) reserveRoom() bool {
	r, w := &b.resend, b.home.worker
	switch {
	case r.room == 0 || r.roomState == roomReserved:
		return true
	case w.hasRoom(r.room):
	case w.now-b.since >= roomPatience && w.now-w.forcedRoom >= forcedRoomInterval:
		w.forcedRoom = w.now
	default:
		b.setRoomState(roomAwaited)
		return false
	}
	b.setRoomState(roomReserved)
	b.since, b.client.largest = w.now, max(b.client.largest, r.room)
	b.client.recount()
	return true
}
