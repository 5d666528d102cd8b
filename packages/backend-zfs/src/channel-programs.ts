import { z } from '@hawser/sdk';
import { MARK_PREFIX } from './names.js';
import { ADOPTED, FENCE, LABELS, POOL, SIZE, TAKEN } from './properties.js';

/** Lua that ZFS runs in the kernel on one dataset, with no other change to the pool in between. It returns text. */
export interface ChannelProgram<Answer> {
  readonly source: string;
  /** Whether it runs as part of a commit, which it must to change anything, or to be exact about a dry run. */
  readonly sync: boolean;
  readonly answer: z.ZodType<Answer, string>;
}

/** Each program's answer for a dataset that does not exist. */
export const GONE = 'gone';

const PRELUDE = `local args = ...
local name = args.name
if not zfs.exists(name) then return "${GONE}" end`;

/**
 * Prints what a `DatasetSummary` needs, as `zfs get -Hp` would, and no more: ZFS opens the dataset again for each
 * property. Not everything is safe to ask here. `get_prop` seeks the `volsize` of a filesystem's snapshot in the wrong
 * object, follows a mount that may be half made for `readonly`, and does not know `encryptionroot` in OpenZFS 2.1.
 */
export const SUMMARY: ChannelProgram<string> = {
  source: `${PRELUDE}
local rows = ""
local function add(key)
  local value, source = zfs.get_prop(name, key)
  local origin = source == name and "local" or source == "$recvd" and "received" or "-"
  rows = rows .. table.concat({ name, key, value or "-", origin }, "\\t") .. "\\n"
  return value
end
if add("${LABELS}") then add("${ADOPTED}") end
if name:find("@") then
  add("${SIZE}") add("${TAKEN}") add("defer_destroy")
  if assert(zfs.get_prop(name:match("[^@]+"), "type")) == "volume" then add("volsize") end
else
  add("${POOL}") add("${FENCE}")
  if not add("volsize") and add("quota") + add("refquota") == 0 then add("used") add("available") end
end
return rows`,
  sync: false,
  answer: z.string().min(1),
};

/** A dataset's marks and labelled snapshots, oldest first. A dataset with no labels of its own counts as gone. */
export const OWN_SNAPSHOTS: ChannelProgram<string[]> = {
  source: `${PRELUDE}
local function isLabelled(one)
  local _, source = zfs.get_prop(one, "${LABELS}")
  return source == one
end
if not isLabelled(name) then return "${GONE}" end
local rows = {}
for one in zfs.list.snapshots(name) do
  if one:find("@${MARK_PREFIX}", 1, true) or isLabelled(one) then
    rows[#rows + 1] = zfs.get_prop(one, "createtxg") .. " " .. one
  end
end
return table.concat(rows, "\\n")`,
  sync: false,
  answer: z.string().transform((text) =>
    text
      .split('\n')
      .filter(Boolean)
      .sort((a, b) => parseInt(a) - parseInt(b))
      .map((row) => row.slice(row.indexOf(' ') + 1)),
  ),
};

function syncProgram<Answer>(body: string, answer: z.ZodType<Answer, string>): ChannelProgram<Answer> {
  return { source: `${PRELUDE}\nlocal hasSnapshots = zfs.list.snapshots(name)() ~= nil${body}`, sync: true, answer };
}

/**
 * Whether a dataset is mounted or a zvol is open, in any namespace, even after a lazy unmount. No property shows that,
 * but the kernel's dry runs do: a destroy is busy with a user or with a snapshot, and a rollback only with a user. A
 * bookmark that is newer than every snapshot makes the rollback fail before it checks for users.
 */
export const USE = syncProgram(
  `
local errno
if hasSnapshots then errno = zfs.check.rollback(name) else errno = zfs.check.destroy(name) end
if errno == EBUSY or errno == EAGAIN then return "open" end
return hasSnapshots and errno == EEXIST and "bookmarked" or "idle"`,
  z.enum(['open', 'idle', 'bookmarked']),
);

/** Sets the labels to `after`, if they are still `before`. */
export const RELABEL = syncProgram(
  `
local labels, source = zfs.get_prop(name, "${LABELS}")
if (source == name and labels or "") ~= args.before then return "changed" end
local errno = zfs.sync.set_prop(name, "${LABELS}", args.after)
if errno ~= 0 then error("labelling " .. name .. " failed with errno " .. errno) end
return "labelled"`,
  z.enum(['labelled', 'changed']),
);

/** Gives a volume or a snapshot its first labels, and with them those of the other properties that are not empty. */
export const ADOPT: ChannelProgram<'adopted' | 'labelled before'> = {
  source: `${PRELUDE}
local _, source = zfs.get_prop(name, "${LABELS}")
if source == name then return "labelled before" end
for _, key in ipairs({ "${ADOPTED}", "${POOL}", "${SIZE}", "${TAKEN}", "${LABELS}" }) do
  local errno = (args[key] or "") ~= "" and zfs.sync.set_prop(name, key, args[key]) or 0
  if errno ~= 0 then error("labelling " .. name .. " failed with errno " .. errno) end
end
return "adopted"`,
  sync: true,
  answer: z.enum(['adopted', 'labelled before']),
};

/**
 * Destroys a dataset that is Hawser's and that nothing needs. `zfs destroy` would unmount a mounted one, and go on.
 * `guid` is the pool's, or empty if that is not known.
 */
export const DESTROY = syncProgram(
  `
local _, source = zfs.get_prop(name, "${LABELS}")
if source ~= name then return "foreign" end
local madeIn, setOn = zfs.get_prop(name, "${POOL}")
if setOn == name and args.guid ~= "" and madeIn ~= args.guid then return "foreign" end
if zfs.list.children(name)() then return "has children" end
if hasSnapshots then return "has snapshots" end
local origin = zfs.get_prop(name, "origin") or ""
local errno = zfs.sync.destroy(name)
if errno == EBUSY then return "open" end
if errno ~= 0 then error("destroying " .. name .. " failed with errno " .. errno) end
return "destroyed\\t" .. origin`,
  z
    .string()
    .transform((text) => ({ state: text.split('\t')[0], origin: text.split('\t')[1] }))
    .pipe(
      z.object({
        state: z.enum(['destroyed', 'open', 'foreign', 'has children', 'has snapshots']),
        origin: z.union([z.string(), z.undefined()]),
      }),
    ),
);

/** Frees what was written since the newest snapshot. If it cannot, that space comes back with the last snapshot. */
export const ROLL_BACK = syncProgram(
  '\nreturn zfs.sync.rollback(name) == 0 and "rolled back" or "kept"',
  z.enum(['rolled back', 'kept']),
);

/**
 * Rolls back to `snapshot` if that is the newest, and else names what is newer. `zfs rollback` looks first and destroys
 * afterwards, so even without `-r` it destroys a snapshot that is taken in between. It also rolls back under a mount.
 */
export const ROLL_BACK_TO = syncProgram(
  `
if not zfs.exists(args.snapshot) then return "elsewhere" end
local target, later = zfs.get_prop(args.snapshot, "createtxg"), { "later" }
for one in zfs.list.snapshots(name) do
  if zfs.get_prop(one, "createtxg") > target then
    if zfs.get_prop(one, "defer_destroy") ~= "on" or not zfs.list.clones(one)() then later[#later + 1] = "the snapshot " .. one end
    for clone in zfs.list.clones(one) do later[#later + 1] = "the clone " .. clone end
  end
end
if #later > 1 then return table.concat(later, "\\t") end
local errno = zfs.sync.rollback(name)
if errno == EBUSY then return "open" end
if errno == EEXIST then return "bookmarked" end
if errno == ENOSPC or errno == EDQUOT then return "no room" end
if errno ~= 0 then error("rolling back " .. name .. " failed with errno " .. errno) end
return "rolled back"`,
  z
    .string()
    .transform((text) => ({ state: text.split('\t')[0], names: text.split('\t').slice(1).sort() }))
    .pipe(
      z.object({
        state: z.enum(['rolled back', 'elsewhere', 'later', 'open', 'bookmarked', 'no room']),
        names: z.array(z.string()),
      }),
    ),
);
