import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { scratch } from '../lab/labs.js';

/** Two new network namespaces, with `roundTripMs` between them. Each `prefix` is a command that enters one. */
export async function startSlowLink(roundTripMs: number) {
  const dir = scratch();
  const program = join(dir, 'delay-line');
  await execa('gcc', ['-O2', '-o', program, join(import.meta.dirname, 'delay-line.c')]);
  const [near, far] = ['near', 'far'].map((name, index) => {
    const file = join(dir, name);
    return { file, address: `10.78.0.${index + 1}`, prefix: ['nsenter', `--net=${file}`] };
  });
  for (const { file } of [near, far]) {
    writeFileSync(file, '');
    await execa('unshare', [`--net=${file}`, 'true']);
  }
  const line = execa(program, [`${roundTripMs * 500}`, near.file, far.file], { stderr: 'inherit' });
  await Promise.race([once(line.stdout, 'data'), line]);
  for (const { file, address } of [near, far]) {
    // Packets as large as loopback's, so that carrying them takes little of the processors.
    const input = `link set lo up\naddress add ${address}/24 dev line\nlink set line mtu 65520 txqueuelen 4096 up\n`;
    await execa('nsenter', [`--net=${file}`, 'ip', '-batch', '-'], { input });
  }
  return {
    near,
    far,
    async stop() {
      line.stdin.end();
      await line;
    },
  };
}
