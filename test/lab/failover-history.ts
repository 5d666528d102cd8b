import { existsSync, fstatSync, openSync, readSync, readdirSync } from 'node:fs';
import { uptime } from 'node:os';
import { join } from 'node:path';

/**
 * Appends a record to /data/log, calls fsync, and only then says so. Times are the kernel's uptime, which every machine
 * of the lab shares. It goes on after an error, as a careless program would.
 */
export const WRITER = `
  trap exit TERM; read writer </proc/sys/kernel/random/uuid; n=0
  while :; do
    n=$((n + 1)); read began _ </proc/uptime; record="$NODE $writer $n $began"
    if echo "$record" | dd of=/data/log oflag=append conv=notrunc,fsync 2>/dev/null; then
      read now _ </proc/uptime; echo "acknowledged $record $now"
    fi
    sleep 0.3
  done`;

/** A time of day as an uptime. */
export const uptimeAt = (time: string) => uptime() - (Date.now() - Date.parse(time)) / 1000;

function parse(line: string) {
  const [node, writer, n, began, at] = line.split(' ');
  return { node, writer, id: `${writer} ${n}`, began: Number(began), at: Number(at) };
}

/** The writes that a writer's output acknowledges. */
export const acknowledgedIn = (output: string) =>
  [...output.matchAll(/acknowledged (.+)\n/g)].map(([, line]) => parse(line));

/** What the writers were told. Their logs are kept open, since kubelet removes them with the pod. */
export class Acknowledgements {
  private readonly logs = new Map<string, number>();
  private readonly timer = setInterval(() => this.discover(), 200).unref();

  constructor(private readonly kubeDir: string) {}

  /** Oldest first. */
  of(workload: string) {
    return [...this.logs]
      .filter(([path]) => path.includes(`/default_${workload}-0_`))
      .flatMap(([, file]) => {
        const bytes = Buffer.alloc(fstatSync(file).size);
        readSync(file, bytes, 0, bytes.length, 0);
        return acknowledgedIn(bytes.toString());
      })
      .sort((a, b) => a.at - b.at);
  }

  /** The first write on `node` that began after `since`. Throws if there is none yet. */
  firstOn(workload: string, node: string, since: number) {
    const write = this.of(workload).find((it) => it.node === node && it.began > since);
    if (!write) throw new Error(`${workload} does not write on ${node}.`);
    return write;
  }

  stop() {
    clearInterval(this.timer);
  }

  private discover() {
    for (const node of ['node1', 'node2']) {
      const pods = join(this.kubeDir, node, 'log/pods');
      for (const pod of existsSync(pods) ? readdirSync(pods) : []) {
        // After a reboot, the pod's container starts a second time.
        for (const path of ['0.log', '1.log'].map((log) => join(pods, pod, 'writer', log))) {
          if (!this.logs.has(path) && existsSync(path)) this.logs.set(path, openSync(path, 'r'));
        }
      }
    }
  }
}

/** Holds one volume's history to the guarantee. `log` is the file as the storage system has it. */
export function judge(acknowledged: ReturnType<typeof parse>[], log: string, fences: { node: string; at: number }[]) {
  const stored = log.split('\n').filter(Boolean).map(parse);
  const kept = new Set(stored.map(({ id }) => id));
  const landed = [...new Map([...stored, ...acknowledged].map((write) => [write.id, write])).values()];
  const startOf = new Map(landed.toSorted((a, b) => b.began - a.began).map(({ writer, began }) => [writer, began]));
  // A writer that started on that node after the fence has a hold, and a client, of its own.
  const isLate = ({ node, writer, began }) =>
    fences.some((fence) => fence.node === node && startOf.get(writer) < fence.at && began > fence.at);
  return {
    lostWrites: acknowledged.filter(({ id }) => !kept.has(id)).length,
    writesAfterFence: landed.filter(isLate).length,
  };
}
