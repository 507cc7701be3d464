import java.io.FileReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Set;
import java.util.stream.Collectors;
import weka.classifiers.Classifier;
import weka.core.Instances;

/**
 * Runs one Weka classifier over given folds in one JVM, and prints the time and the errors as JSON.
 * Arguments: the ARFF file, a file with one line of test indices per fold, the class name, its options.
 */
public class WekaFolds {
    public static void main(String[] args) throws Exception {
        Instances bags = new Instances(new FileReader(args[0]));
        bags.setClassIndex(bags.numAttributes() - 1);
        int tested = 0, wrong = 0;
        long start = System.nanoTime();
        for (String line : Files.readAllLines(Path.of(args[1]))) {
            Set<Integer> test = Arrays.stream(line.split(" ")).map(Integer::valueOf).collect(Collectors.toSet());
            Instances train = new Instances(bags, 0);
            for (int i = 0; i < bags.numInstances(); i++) {
                if (!test.contains(i)) train.add(bags.instance(i));
            }
            Classifier model = Classifier.forName(args[2], Arrays.copyOfRange(args, 3, args.length));
            model.buildClassifier(train);
            for (int i : test) {
                tested++;
                if (model.classifyInstance(bags.instance(i)) != bags.instance(i).classValue()) wrong++;
            }
        }
        double seconds = (System.nanoTime() - start) / 1e9;
        System.out.println("{\"seconds\": " + seconds + ", \"error\": " + (double) wrong / tested + "}");
    }
}
