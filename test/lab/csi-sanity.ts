import { randomUUID } from 'node:crypto';
import { execa } from 'execa';

/** The csi-sanity program of kubernetes-csi/csi-test, if one was given. */
export const CSI_SANITY = process.env.CSI_SANITY;

/** How many of its checks apply to a back end with snapshots, clones and expansion. Fewer means that one was skipped. */
export const SANITY_CHECKS = 93;

/** The mutable parameters that any block volume takes. */
export const IO_LIMITS = { maxReadIops: '5000', maxWriteBps: '200Mi' };

export interface SanityOptions {
  endpoint: string;
  /** Where the controller listens, if it is another process. */
  controllerEndpoint?: string;
  accessType?: 'mount' | 'block';
  parameters?: Record<string, string>;
  /** Those of a VolumeAttributesClass. Without any, the checks still modify volumes, with nothing to change. */
  mutableParameters?: Record<string, string>;
  /** In bytes. 64 MiB by default, and twice that once expanded. */
  size?: number;
  /** A regular expression for the checks to run. */
  focus?: string;
  /** A command that enters the driver's machine, such as `kube.prefix('node1')` or `[rig, 'exec', guest.dir, '--']`. */
  prefix?: string[];
  /** The program's path on that machine. `CSI_SANITY` by default. */
  program?: string;
  /** A folder on that machine, in which it makes its mount points. */
  dir?: string;
}

/** Runs csi-sanity against a driver. `failures` is its account of what failed, and empty if nothing did. */
export async function runCsiSanity(options: SanityOptions) {
  const { endpoint, accessType = 'mount', parameters = {}, size = 64 * 2 ** 20, program = CSI_SANITY } = options;
  if (!program) throw new Error('Set CSI_SANITY to the path of csi-sanity.');
  const [enter, ...prefix] = options.prefix ?? ['env'];
  const base = `${options.dir ?? process.env.HAWSER_LAB_DIR}/sanity-${randomUUID().slice(0, 8)}`;
  const run = (command: string[], input = '') =>
    execa(enter, [...prefix, ...command], { input, all: true, reject: false });

  // Through an argument, since not every way into a machine passes standard input on.
  const script = 'mkdir -p "$1" && printf %s "$2" >"$1/parameters.yaml" && printf %s "$3" >"$1/mutable.yaml"';
  const files = [parameters, options.mutableParameters ?? {}].map((values) => JSON.stringify(values));
  await run(['sh', '-c', script, 'sh', base, ...files]);
  const { all } = await run([
    program,
    `--csi.endpoint=${endpoint}`,
    `--csi.controllerendpoint=${options.controllerEndpoint ?? ''}`,
    `--csi.mountdir=${base}/mount`,
    `--csi.stagingdir=${base}/staging`,
    `--csi.testvolumeaccesstype=${accessType}`,
    `--csi.testvolumeparameters=${base}/parameters.yaml`,
    `--csi.testvolumemutableparameters=${base}/mutable.yaml`,
    `--csi.testvolumesize=${size}`,
    `--csi.testvolumeexpandsize=${2 * size}`,
    ...(options.focus ? [`--ginkgo.focus=${options.focus}`] : []),
    '--ginkgo.no-color',
    '--ginkgo.silence-skips',
  ]);
  const counts = /(\d+) Passed \| (\d+) Failed \| \d+ Pending \| (\d+) Skipped/.exec(all);
  if (!counts) throw new Error(`csi-sanity did not finish:\n${all}`);
  const [passed, failed, skipped] = counts.slice(1).map(Number);
  return { passed, failed, skipped, failures: failed > 0 ? all : '' };
}
