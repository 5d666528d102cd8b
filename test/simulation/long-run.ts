// npm run test:simulation -- FIRST LAST plays those failover schedules on one core, and reports as it goes.
import { rm } from 'node:fs/promises';
import { execa } from 'execa';
import { NODE_ARGS, PROGRAM, buildProgram } from './build.js';

await buildProgram();
const args = [...NODE_ARGS, '--progress', 'failover', ...process.argv.slice(2)];
const { exitCode } = await execa(process.execPath, args, { stdio: 'inherit', reject: false });
await rm(PROGRAM);
process.exitCode = exitCode ?? 1;
