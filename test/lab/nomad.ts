import { copyFileSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { HAWSER, type KubeLab, cachedProgram, eventually, install, scratch } from './labs.js';

export type NomadLab = Awaited<ReturnType<typeof startNomad>>;

const SERVER = '10.77.0.1';
export const CLIENTS = { node1: '10.77.0.11', node2: '10.77.0.12' };

/** Nomad makes its cgroups beside its own, so it first joins those of the machine. */
const AS_DAEMON = `for procs in /sys/fs/cgroup/*/cgroup.procs; do echo $$ >"$procs"; done
  exec setsid -f "$@" </dev/null >/var/log/nomad.log 2>&1`;

const agent = (name: string, address: string) => `
  name = "${name}"
  data_dir = "/var/lib/nomad"
  disable_update_check = true
  advertise {
    http = "${address}"
    rpc = "${address}"
    serf = "${address}"
  }
  consul {
    auto_advertise = false
    server_auto_join = false
    client_auto_join = false
  }`;

const server = `
  server {
    enabled = true
    bootstrap_expect = 1
  }`;

/** The `env_` fingerprinters would ask a cloud's metadata address. `tools` is all that an `exec` task finds in its /bin. */
const client = (tools: string) => `
  client {
    enabled = true
    servers = ["${SERVER}"]
    network_interface = "eth0"
    cpu_total_compute = 2000
    options = {
      "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
      "driver.allowlist" = "exec,raw_exec"
    }
    chroot_env {
      "${tools}" = "/bin"
    }
  }
  plugin "raw_exec" {
    config {
      enabled = true
    }
  }`;

/**
 * Nomad on the cluster lab's machines, whose network leads nowhere else: a server on `cp`, and a client on each node.
 * It ends with them. A `raw_exec` task finds `hawser` on its PATH, and `env` among its variables.
 */
export async function startNomad(kube: KubeLab, env: Record<string, string>) {
  await install('nomad');
  const [program, dir, tools] = [cachedProgram('nomad'), scratch(), join(scratch(), 'bin')];
  symlinkSync(HAWSER, join(dir, 'hawser'));
  mkdirSync(tools);
  copyFileSync('/bin/busybox', join(tools, 'busybox'));
  for (const name of ['sh', 'cat', 'dd', 'sleep', 'stat']) symlinkSync('busybox', join(tools, name));

  const start = (machine: string, config: string) => {
    const file = join(dir, `${machine}.hcl`);
    writeFileSync(file, config);
    const command = ['sh', '-c', AS_DAEMON, 'sh', program, 'agent', '-config', file];
    return kube.on(machine, command, { env: { ...env, PATH: `${dir}:${process.env.PATH}` } });
  };
  await start('cp', agent('cp', SERVER) + server);

  const variables = { NOMAD_ADDR: `http://${SERVER}:4646`, PATH: `${dirname(program)}:${process.env.PATH}` };
  const options = { cwd: dir, env: variables, stdin: 'ignore', timeout: 60_000 };
  const run = async (...args: string[]) => String((await kube.on('cp', [program, ...args], options)).stdout);
  await eventually(() => run('operator', 'raft', 'list-peers'), 30_000, 1000);
  for (const [name, address] of Object.entries(CLIENTS)) await start(name, agent(name, address) + client(tools));

  return {
    run,
    sh: (script: string) => kube.on('cp', ['sh', '-ec', script], options),
    read: async (path: string) => JSON.parse(await run('operator', 'api', `/v1/${path}`)),
    /** Saves a file where `run` and `sh` find it by its name. */
    save: (name: string, text: string) => writeFileSync(join(dir, name), text),
    /** What to read when something failed. */
    async report() {
      const script = `hostname; grep -v INFO /var/log/nomad.log | tail -15; tail -n 12 /var/lib/nomad/alloc/*/alloc/logs/*.0`;
      const read = (machine: string) => kube.on(machine, ['sh', '-c', script], { reject: false, all: true });
      return (await Promise.all(['cp', ...Object.keys(CLIENTS)].map(read))).map(({ all }) => all).join('\n');
    },
  };
}
