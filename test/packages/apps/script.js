import { generate } from "./generate.js";

console.log(await generate(process.argv[2]));
