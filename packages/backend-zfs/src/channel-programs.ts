import { z } from '@hawser/sdk';
import { LABELS } from './properties.js';
import type { ChannelProgram } from './zfs.js';

const PRELUDE = `
local name = (...).argv[1]
if not zfs.exists(name) then return { state = "gone" } end
local hasSnapshots = zfs.list.snapshots(name)() ~= nil
`;

function program<Shape extends z.ZodRawShape>(body: string, shape: Shape): ChannelProgram<z.infer<z.ZodObject<Shape>>> {
  return { source: PRELUDE + body, answer: z.object({ return: z.object(shape) }) };
}

/**
 * Whether a dataset is mounted or a zvol is open, in any namespace, even after a lazy unmount. No property tells that,
 * but the kernel's dry runs do: a destroy is busy with a user or with a snapshot, and a rollback only with a user. A
 * bookmark that is newer than every snapshot stops the rollback before it looks.
 */
export const USE = program(
  `
local errno
if hasSnapshots then errno = zfs.check.rollback(name) else errno = zfs.check.destroy(name) end
if errno == EBUSY or errno == EAGAIN then return { state = "open" } end
return { state = hasSnapshots and errno == EEXIST and "bookmarked" or "idle" }
`,
  { state: z.enum(['gone', 'open', 'idle', 'bookmarked']) },
);

/** Destroys a dataset that is Hawser's and that nothing needs. `zfs destroy` would unmount a mounted one, and go on. */
export const DESTROY = program(
  `
local _, source = zfs.get_prop(name, "${LABELS}")
if source ~= name and source ~= "$recvd" then return { state = "foreign" } end
if zfs.list.children(name)() then return { state = "has children" } end
if hasSnapshots then return { state = "has snapshots" } end
local origin = zfs.get_prop(name, "origin")
local errno = zfs.sync.destroy(name)
if errno == EBUSY then return { state = "open" } end
if errno ~= 0 then error("destroying " .. name .. " failed with errno " .. errno) end
return { state = "destroyed", origin = origin }
`,
  {
    state: z.enum(['gone', 'destroyed', 'open', 'foreign', 'has children', 'has snapshots']),
    origin: z.string().optional(),
  },
);

/** Frees what was written since the newest snapshot. If it cannot, that space comes back with the last snapshot. */
export const ROLL_BACK = program('return { state = zfs.sync.rollback(name) == 0 and "rolled back" or "kept" }', {
  state: z.enum(['gone', 'rolled back', 'kept']),
});
